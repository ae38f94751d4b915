import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { TestProject } from "vitest/node";

declare module "vitest" {
  interface ProvidedContext {
    /** The temporary directory for the built programs and their data. */
    tempDirectory: string;
  }
}

/**
 * Builds the control plane, which embeds the current dist, the agent, and the tests' own programs.
 * This also fills the build cache for tests that run go, which could otherwise time out.
 */
export default function setup(project: TestProject) {
  const tempDirectory = mkdtempSync(join(tmpdir(), "spillway-e2e-"));
  execFileSync(
    "go",
    [
      "build",
      "-o",
      `${tempDirectory}/`,
      "../../cmd/controlplane",
      "../../cmd/agent",
      "./e2e/service",
      "./e2e/provider",
      "./e2e/etcd",
    ],
    {
      stdio: "inherit",
    },
  );
  const goRoot = execFileSync("go", ["env", "GOROOT"], { encoding: "utf8" }).trim();
  execFileSync("go", ["build", "-o", `${tempDirectory}/`, join(goRoot, "src/crypto/tls/generate_cert.go")]);
  project.provide("tempDirectory", tempDirectory);
  return () => rmSync(tempDirectory, { recursive: true });
}
