import { randomBytes } from "node:crypto";

import { status } from "@grpc/grpc-js";

import { Connection } from "./connection.js";
import { readCredentials } from "./credentials.js";
import { RemoteEnv } from "./env.js";
import { CoplayError } from "./errors.js";
import type { Limits } from "./generated/coplay/v1/service_pb.js";
import type { EnvironmentSpec } from "./generated/coplay/v1/spec_pb.js";
import { GuestEnv, takeSeat } from "./guest.js";
import { type Guests, packSeating, type Seating } from "./seats.js";

const FIRST_CONTACT_MS = 5000;

export interface ConnectOptions {
  /** A folder from `coplay credentials`. By default, COPLAY_CREDENTIALS names it. */
  credentials?: string;
  /** The seconds that one call may take. 60 by default. */
  timeout?: number;
  /** A name for this client's work, which `coplay status` shows. */
  run?: string;
}

export interface MakeOptions {
  numEnvs?: number;
  /** Drawn at random if absent, and then found in `env.seed`. */
  seed?: number | bigint;
  autoreset?: boolean;
  firstIndex?: number;
  /** The environment's own. */
  options?: Record<string, unknown>;
  /** Who other clients play. The batch then has only the other agents, and the guests' `tickets`. */
  guests?: Guests;
  seating?: Seating;
}

/** Connects to "host:port". */
export async function connect(address: string, options: ConnectOptions = {}): Promise<Client> {
  const folder = options.credentials ?? process.env.COPLAY_CREDENTIALS;
  const credentials = folder ? readCredentials(folder) : undefined;
  const connection = new Connection(address, 1000 * (options.timeout ?? 60), credentials, options.run);
  try {
    return new Client(connection, (await connection.call("getLimits", {}, FIRST_CONTACT_MS)).limits!);
  } catch (error) {
    connection.close();
    throw error;
  }
}

/** It renews its simulators' leases until it is closed. */
export class Client {
  private readonly open = new Set<RemoteEnv>();
  private readonly forget = (env: RemoteEnv) => void this.open.delete(env);
  private readonly renewal: NodeJS.Timeout;

  constructor(
    private readonly connection: Connection,
    readonly limits: Limits,
  ) {
    // A renewal that fails shows in the simulator's next call.
    const ids = () => [...this.open].map((env) => env.simulatorId);
    const renew = () => connection.call("renewLeases", { simulatorIds: ids() }).catch(() => {});
    this.renewal = setInterval(renew, Math.min((1000 * limits.leaseSeconds) / 3, 60_000)).unref();
  }

  async environments(): Promise<EnvironmentSpec[]> {
    return (await this.connection.call("listEnvironments", {})).environments;
  }

  async describe(environment: string, options: Record<string, unknown> = {}): Promise<EnvironmentSpec> {
    const optionsJson = JSON.stringify(options);
    return (await this.connection.call("describeEnvironment", { environment, optionsJson })).spec!;
  }

  async make(environment: string, { options = {}, guests, ...settings }: MakeOptions = {}): Promise<RemoteEnv> {
    const seating = guests && packSeating(guests, settings.seating);
    const seed = BigInt(settings.seed ?? randomBytes(8).readBigUInt64LE() >> 1n);
    const { simulator } = await this.connection.call("createSimulator", {
      ...settings,
      environment,
      seed,
      seating,
      requestId: randomBytes(16).toString("hex"),
      optionsJson: JSON.stringify(options),
    });
    const tickets = Object.fromEntries((seating?.guests ?? []).map(({ name, ticket }) => [name, ticket]));
    const env = new RemoteEnv(this.connection, simulator!, seed, this.forget, tickets);
    if (seating && !env.seat) {
      await env.close();
      throw new CoplayError(status.UNIMPLEMENTED, "the server is too old to have seats");
    }
    this.open.add(env);
    return env;
  }

  /** Takes a seat in another client's game. `wait` is the seconds that its host may take to create it. */
  async join(ticket: string, { wait = 0 }: { wait?: number } = {}): Promise<GuestEnv> {
    const joined = await takeSeat(this.connection, ticket.trim(), 1000 * wait);
    const env = new GuestEnv(this.connection, joined, ticket.trim(), this.forget);
    this.open.add(env);
    return env;
  }

  async close(): Promise<void> {
    clearInterval(this.renewal);
    await Promise.all([...this.open].map((env) => env.close()));
    this.connection.close();
  }
}
