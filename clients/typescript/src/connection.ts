import { randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";

import * as protobuf from "@bufbuild/protobuf";
import * as grpc from "@grpc/grpc-js";

import { type Credentials, readCredentials } from "./credentials.js";
import { CoplayError } from "./errors.js";
import { SimulatorService } from "./generated/coplay/v1/service_pb.js";
import { StatusSchema } from "./generated/google/rpc/status_pb.js";

type Methods = typeof SimulatorService.method;
export type Request<Name extends keyof Methods> = protobuf.MessageInitShape<Methods[Name]["input"]>;
export type Reply<Name extends keyof Methods> = protobuf.MessageShape<Methods[Name]["output"]>;

const PAUSE_MS = 100;
const RUN_LENGTH = 100;

/** Returns the full names of the details that came with a refusal. errors.proto describes them. */
function detailsOf(error: grpc.ServiceError): string[] {
  const [status] = error.metadata?.get("grpc-status-details-bin") ?? [];
  if (!(status instanceof Buffer)) return [];
  const { details } = protobuf.fromBinary(StatusSchema, status);
  return details.map(({ typeUrl }) => typeUrl.slice(typeUrl.lastIndexOf("/") + 1));
}

/** One channel to one server, with its credentials and owner key. */
export class Connection {
  private readonly channel: grpc.Client;
  private readonly metadata = new grpc.Metadata();

  constructor(
    private readonly address: string,
    readonly timeoutMs: number,
    private credentials?: Credentials,
    run?: string,
  ) {
    const loopback = /^(localhost|127\.[\d.]+|\[::1\]):/.test(address);
    const name = credentials?.serverName;
    this.channel = new grpc.Client(
      address,
      credentials ? grpc.credentials.createSsl(credentials.trusted) : grpc.credentials.createInsecure(),
      {
        "grpc.max_receive_message_length": -1,
        "grpc-node.max_session_memory": Number.MAX_SAFE_INTEGER,
        "grpc.enable_http_proxy": Number(!loopback),
        "grpc.initial_reconnect_backoff_ms": PAUSE_MS,
        "grpc.max_reconnect_backoff_ms": 500,
        // A server may return under its name at another address. The default is 30 seconds.
        "grpc.dns_min_time_between_resolutions_ms": 1000,
        ...(name && { "grpc.ssl_target_name_override": name }),
      },
    );
    this.metadata.set("coplay-owner", randomBytes(16).toString("hex"));
    if (credentials) this.metadata.set("authorization", `Bearer ${credentials.token}`);
    if (run) this.metadata.set("coplay-run-bin", Buffer.from([...run].slice(0, RUN_LENGTH).join("")));
  }

  /** Repeats the call while the connection is down or the server is busy. The server applies it once. */
  async call<Name extends keyof Methods>(
    name: Name,
    request: Request<Name>,
    timeoutMs = this.timeoutMs,
  ): Promise<Reply<Name>> {
    const method: protobuf.DescMethod = SimulatorService.method[name];
    const sent = protobuf.toBinary(method.input, protobuf.create(method.input, request as Record<string, unknown>));
    const deadline = Date.now() + Math.min(timeoutMs, this.timeoutMs);
    for (;;) {
      const token = this.credentials?.token;
      try {
        const reply = await this.once(method.name, Buffer.from(sent), deadline);
        return protobuf.fromBinary(method.output, reply) as Reply<Name>;
      } catch (error) {
        const { code, details } = error as grpc.ServiceError;
        if (code === undefined) throw new CoplayError(grpc.status.FAILED_PRECONDITION, String(error));
        if (code === grpc.status.UNAUTHENTICATED && this.rereadToken() !== token) continue;
        const kinds = detailsOf(error as grpc.ServiceError);
        if (kinds.includes("google.rpc.RetryInfo") && Date.now() + PAUSE_MS < deadline) {
          await sleep(PAUSE_MS);
          continue;
        }
        if (code !== grpc.status.UNAVAILABLE && code !== grpc.status.DEADLINE_EXCEEDED) {
          throw new CoplayError(code, details, kinds);
        }
        if (/certificate|wrong version number/i.test(details)) {
          throw new CoplayError(grpc.status.UNAUTHENTICATED, `cannot trust ${this.address}: ${details}`);
        }
        if (Date.now() + PAUSE_MS >= deadline) {
          throw new CoplayError(grpc.status.UNAVAILABLE, `no answer from ${this.address}: ${details}`);
        }
        await sleep(PAUSE_MS);
      }
    }
  }

  close(): void {
    this.channel.close();
  }

  /** Takes up the token that its file has now, and returns it. If that is unusable, the old one stays. */
  private rereadToken(): string | undefined {
    if (!this.credentials) return undefined;
    try {
      this.credentials = readCredentials(this.credentials.folder);
    } catch (error) {
      if (!(error instanceof CoplayError)) throw error;
    }
    this.metadata.set("authorization", `Bearer ${this.credentials.token}`);
    return this.credentials.token;
  }

  private once(method: string, request: Buffer, deadline: number): Promise<Buffer> {
    const path = `/${SimulatorService.typeName}/${method}`;
    const same = (bytes: Buffer) => bytes;
    return new Promise((resolve, reject) => {
      this.channel.makeUnaryRequest(path, same, same, request, this.metadata, { deadline }, (error, reply) =>
        reply ? resolve(reply) : reject(error),
      );
    });
  }
}
