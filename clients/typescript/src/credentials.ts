import { X509Certificate } from "node:crypto";
import { existsSync, readFileSync } from "node:fs";
import { join, resolve } from "node:path";

import { status } from "@grpc/grpc-js";

import { CoplayError } from "./errors.js";

const ANY_ADDRESS = "coplay.invalid";

export interface Credentials {
  token: string;
  /** PEM certificates. Without them, the public authorities are trusted. */
  trusted?: Buffer;
  /** The name that the server's certificate must have, if it is not the host's. */
  serverName?: string;
  /** Where the token is read again, if a server refuses it. */
  folder: string;
}

/** Reads a folder such as `coplay credentials` makes. */
export function readCredentials(folder: string): Credentials {
  const read = (name: string) => readFileSync(join(folder, name), "utf8").trim();
  try {
    const token = read("token");
    if (!/^[!-~]{16,512}$/.test(token)) throw new Error("a token has 16 to 512 ASCII characters");
    const file = ["ca.crt", "tls.crt"].find((name) => existsSync(join(folder, name)));
    if (file === undefined) return { token, folder: resolve(folder) };
    const trusted = Buffer.from(read(file));
    const pinned = new X509Certificate(trusted).subject === `CN=${ANY_ADDRESS}`;
    return { token, trusted, serverName: pinned ? ANY_ADDRESS : undefined, folder: resolve(folder) };
  } catch (error) {
    const message = `cannot read the credentials in ${folder}: ${(error as Error).message}`;
    throw new CoplayError(status.INVALID_ARGUMENT, message);
  }
}
