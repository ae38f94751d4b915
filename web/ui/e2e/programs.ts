// The real programs that the tests drive, each on a free loopback port.
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { promisify } from "node:util";
import createClient from "openapi-fetch";
import { inject } from "vitest";
import type { paths } from "../src/api/schema";

const createTempDirectory = () => mkdtempSync(join(inject("tempDirectory"), "run-"));

/** Starts a program that was built or is on PATH, and waits until its output matches readyPattern. */
async function startProgram(program: string, args: string[], readyPattern: RegExp) {
  const env = { PATH: [inject("tempDirectory"), process.env.PATH].join(delimiter), HOME: createTempDirectory() };
  const child = spawn(program, args, { env });
  const exited = once(child, "exit");
  const [readyOutput] = await new Promise<RegExpExecArray>((resolve, reject) => {
    let output = "";
    const readOutput = (chunk: Buffer) => {
      const match = readyPattern.exec((output += chunk.toString()));
      if (match) resolve(match);
    };
    child.stdout.on("data", readOutput);
    child.stderr.on("data", readOutput);
    exited.then(() => reject(new Error(`${program} ended:\n${output}`)), reject);
  });
  const stop = async () => {
    child.kill("SIGKILL");
    await exited;
  };
  return { readyOutput, stop, signal: (name: NodeJS.Signals) => child.kill(name) };
}

export type ControlPlane = Awaited<ReturnType<typeof startControlPlane>>;

/** Replicas share a givenAdminToken. Without one, the control plane generates a token and prints a login link. */
export async function startControlPlane(flags: string[] = [], givenAdminToken = "") {
  const dataDir = createTempDirectory();
  const launchProcess = (listen: string, etcd: string) =>
    startProgram(
      "controlplane",
      ["--listen", listen, "--etcd-listen", etcd, "--data-dir", dataDir, `--admin-token=${givenAdminToken}`, ...flags],
      givenAdminToken ? /(?<=Console: +)http\S+(?=\s)/ : /https?:\S+#\/login\?code=\S+(?=\s)/,
    );
  let running = await launchProcess("127.0.0.1:0", "127.0.0.1:0");
  const { origin, host } = new URL(running.readyOutput);
  const adminToken = givenAdminToken || readFileSync(join(dataDir, "admin-token"), "utf8").trim();
  const api = createClient<paths>({ baseUrl: `${origin}/api/v1`, headers: { Authorization: `Bearer ${adminToken}` } });
  const etcd = (await api.GET("/session")).data?.etcd?.[0]?.replace("http://", "");
  if (!etcd) throw new Error("GET /session returned no etcd endpoint");
  return {
    origin,
    api,
    etcd,
    adminToken,
    loginLink: running.readyOutput,
    stop: () => running.stop(),
    async restart() {
      running = await launchProcess(host, etcd);
    },
    async etcdctl(...args: string[]) {
      const env = { PATH: process.env.PATH, ETCDCTL_API: "3" };
      return (
        await promisify(execFile)(
          "etcdctl",
          ["--endpoints", etcd, "--dial-timeout=30s", "--command-timeout=30s", ...args],
          { env },
        )
      ).stdout;
    },
  };
}

/** Starts an OpenID Connect provider. The result has the control plane's flags for it. */
export async function startProvider() {
  const { readyOutput, stop } = await startProgram("provider", [], /(?<=issuer )\S+(?=\n)/);
  const flags = [`--oidc-issuer=${readyOutput}`, "--oidc-client-id=console", "--oidc-client-secret=console-secret"];
  return { flags, stop };
}

/** Starts an etcd for the --etcd of several replicas. */
export const startEtcd = () => startProgram("etcd", ["-data-dir", createTempDirectory()], /(?<=listening )\S+(?=\n)/);

/** Starts a Redis server on a Unix socket. The result has the service's flags for it. */
export async function startRedis() {
  const socket = join(createTempDirectory(), "redis.sock");
  const running = await startProgram(
    "redis-server",
    ["--port", "0", "--unixsocket", socket, "--save", ""],
    /ready to accept connections/i,
  );
  return { ...running, flags: ["-redis", `unix://${socket}`] };
}

/** Creates a self-signed certificate for 127.0.0.1. The result has the control plane's flags for it. */
export async function createCertificate() {
  const directory = createTempDirectory();
  await promisify(execFile)(
    join(inject("tempDirectory"), "generate_cert"),
    ["-host", "127.0.0.1", "-ecdsa-curve", "P256", "-ca"],
    { cwd: directory },
  );
  const [certFile, keyFile] = [join(directory, "cert.pem"), join(directory, "key.pem")];
  return { pem: readFileSync(certFile, "utf8"), flags: ["--tls-cert", certFile, "--tls-key", keyFile] };
}

export type Service = Awaited<ReturnType<typeof startService>>;

export async function startService(controlPlane: ControlPlane, name: string, flags: string[] = []) {
  const running = await startProgram(
    "service",
    ["-service", name, "-etcd", controlPlane.etcd, "-state-dir", createTempDirectory(), ...flags],
    /(?<=serving )\S+(?=\n)/,
  );
  const request = async (user: string, path = "/") => {
    const response = await fetch(running.readyOutput + path, { headers: { "x-user": user } });
    await response.arrayBuffer();
    return response;
  };
  const getEtcdKey = (path: string) => `/limiter_rules/${name}/${path}`;
  return {
    ...running,
    name,
    request,
    /** Writes a document, or an override at rule/key, with etcdctl. */
    put: (path: string, text: string) => controlPlane.etcdctl("put", getEtcdKey(path), "--", text),
    remove: (path: string) => controlPlane.etcdctl("del", getEtcdKey(path)),
    read: async (path: string) =>
      (await controlPlane.etcdctl("get", "--print-value-only", getEtcdKey(path))).slice(0, -1),
    /** Sends one request as user and returns its X-RateLimit-Limit header. */
    getLimit: async (user: string) => (await request(user)).headers.get("x-ratelimit-limit"),
    /** Sends requestCount sequential requests and returns the number admitted. */
    async countAdmitted(user: string, requestCount: number) {
      let admitted = 0;
      for (let i = 0; i < requestCount; i++) if ((await request(user)).ok) admitted++;
      return admitted;
    },
  };
}

/** Builds a rule with a 12 h period, so that the quota does not refill during a test. */
export const buildPerUserRule = (rate: number) => `key: user:{headers.x-user}\nrate: ${rate}\nperiod: 12h\n`;

/** Builds a rule with a fixed window, whose usage is a whole number. */
export const buildMonthlyRule = (rate: number, scope: "local" | "global") =>
  `key: user:{headers.x-user}\nrate: ${rate}\nperiod: month\nscope: ${scope}\n`;
