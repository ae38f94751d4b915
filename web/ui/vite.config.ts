import { defineConfig } from "vitest/config";

// The timeouts are long so that tests do not fail on a loaded machine.
const browserTestConfig = {
  globalSetup: "e2e/build.ts",

  maxWorkers: 2,
  testTimeout: 120_000,
  hookTimeout: 120_000,
  expect: { poll: { timeout: 30_000, interval: 100 } },
};

export default defineConfig({
  // Relative URLs let the console work under any path prefix.
  base: "./",
  build: {
    // The content security policy allows no inline font or script.
    assetsInlineLimit: 0,
    modulePreload: { polyfill: false },
    // "use client" in a dependency means nothing without server components.
    rolldownOptions: {
      onLog: (level, log, next) => {
        if (log.code !== "MODULE_LEVEL_DIRECTIVE") next(level, log);
      },
    },
    // The editor, which loads on demand, is the largest chunk.
    chunkSizeWarningLimit: 600,
    license: { fileName: "licenses.md" },
  },
  server: { proxy: { "/api": process.env.SPILLWAY_URL ?? "http://127.0.0.1:8080" } },
  test: {
    projects: [
      { test: { name: "unit", include: ["src/**/*.test.ts"] } },
      { test: { name: "e2e", include: ["e2e/*.test.ts"], ...browserTestConfig } },
      { test: { name: "measure", include: ["e2e/*.measure.ts"], ...browserTestConfig } },
    ],
  },
});
