// These tests compare the views of a fleet with the responses of real agents.
import { setTimeout as sleep } from "node:timers/promises";
import type { Page } from "playwright-core";
import { expect, onTestFinished } from "vitest";
import { auditAccessibility, getLink, getRegion, test, waitForText } from "./browser";
import { buildMonthlyRule, startRedis, startService, type ControlPlane, type Service } from "./programs";

/** Starts a service that stops with the test. */
async function startReplica(controlPlane: ControlPlane, name: string, flags: string[] = []) {
  const service = await startService(controlPlane, name, flags);
  onTestFinished(service.stop);
  return service;
}

/** Runs clientCount clients, each with one request in flight. The result has the reasons of their rejections. */
function startLoad(service: Service, path: string, clientCount: number) {
  const reasons = new Set<string | null>();
  const stopped = new AbortController();
  const runClient = async () => {
    while (!stopped.signal.aborted) {
      const response = await service.request("load", path).catch(() => undefined);
      if (response?.status === 503) reasons.add(response.headers.get("x-spillway-reason"));
      if (!response?.ok) await sleep(500);
    }
  };
  const clients = Array.from({ length: clientCount }, runClient);
  onTestFinished(() => stopped.abort());
  return {
    reasons,
    async stop() {
      stopped.abort();
      await Promise.all(clients);
    },
  };
}

async function auditOnDesktopAndPhone(page: Page) {
  for (const width of [375, 1280]) {
    await page.setViewportSize({ width, height: 900 });
    await auditAccessibility(page);
  }
}

test("an overloaded route is listed with the limit and baseline of each replica", async ({ page, controlPlane }) => {
  const replicas = [await startReplica(controlPlane, "search"), await startReplica(controlPlane, "search")];
  await startReplica(controlPlane, "search");
  // Requests without contention give each replica a baseline.
  await Promise.all(
    replicas.map(async (replica) => {
      for (let i = 0; i < 30; i++) await replica.request("warmup", "/pool");
    }),
  );
  await page.goto("#/services/search");
  const loads = replicas.map((replica) => startLoad(replica, "/pool", 100));
  for (const { reasons } of loads) await expect.poll(() => reasons).toContain("overload");

  await waitForText(getRegion(page, "Limited routes"), "2 of 3 agents");
  await waitForText(getRegion(page, "Shed routes"), "GET /pool");
  await getLink(page, "GET /pool").click();
  const readColumn = async (label: string) =>
    (await getRegion(page, "GET /pool").locator(`td[data-label="${label}"]`).allTextContents()).map(parseFloat);
  // Each replica has 100 clients, and a request takes at least 50 ms.
  await expect.poll(async () => (await readColumn("Limit")).filter((limit) => limit > 0 && limit < 50)).toHaveLength(2);
  await expect.poll(async () => (await readColumn("Baseline")).filter((ms) => ms >= 45)).toHaveLength(2);
  await auditOnDesktopAndPhone(page);

  await controlPlane.etcdctl("put", "/limiter_settings/search", "mode: shadow");
  await waitForText(page, "No agent limits GET /pool");
  for (const replica of replicas) expect(await replica.countAdmitted("alice", 1)).toBe(1);
});

test("the call graph names the service at which shedding begins", async ({ page, controlPlane }) => {
  const stock = await startReplica(controlPlane, "stock", ["-trust-loopback"]);
  const catalog = await startReplica(controlPlane, "catalog", ["-trust-loopback", "-next", stock.readyOutput]);
  const front = await startReplica(controlPlane, "front", ["-next", catalog.readyOutput]);
  await stock.put("capacity", "adaptive: {min: 1, max: 1}");
  const readRoles = () =>
    page
      .locator(".call-node")
      .evaluateAll((nodes) =>
        nodes.map((n) => `${n.ariaLabel ?? ""}: ${n.querySelector(".badge")?.textContent ?? ""}`),
      );
  expect(await front.countAdmitted("alice", 3)).toBe(3);
  await page.goto("#/call-graph?service=front");
  await expect.poll(readRoles).toEqual(["front: ", "catalog: ", "stock: "]);

  const overload = startLoad(front, "/pool", 60);
  await expect.poll(() => overload.reasons.size).toBeGreaterThan(0);
  await expect.poll(readRoles).toEqual(["front: Passes it on", "catalog: Passes it on", "stock: Shedding begins here"]);
  await auditOnDesktopAndPhone(page);
  await page.getByRole("navigation").locator('a[href$="/stock"] .dot:not(.good)').waitFor();
  await getLink(page.getByRole("group", { name: "front" }), "front").click();
  await waitForText(page, /Shedding begins at stock\..* Passed on by catalog, front\./);
  await getLink(page, "Open the call graph").click();
  await overload.stop();

  await catalog.put("maintenance", "breaker: {force: open}");
  await expect.poll(async () => (await catalog.request("alice")).headers.get("x-spillway-reason")).toBe("breaker");
  startLoad(front, "/", 4);
  await expect.poll(readRoles).toEqual(["front: Passes it on", "catalog: Shedding begins here", "stock: "]);
  expect([await front.countAdmitted("alice", 1), await stock.countAdmitted("alice", 1)]).toEqual([0, 1]);
});

test("memory shows the limit of each replica, and which of them sheds", async ({ page, controlPlane }) => {
  const small = await startReplica(controlPlane, "images", ["-memory-limit", String(64 << 20)]);
  const large = await startReplica(controlPlane, "images", ["-memory-limit", String(512 << 20)]);
  // The minimum keeps the concurrency limit from shedding first.
  await small.put("unlimited", "adaptive: {min: 1000}");
  await page.goto("#/services/images/agents");
  const memory = getRegion(page, "Memory by agent");
  await waitForText(memory, "Nothing is shed for memory. There is a memory limit on 2 of 2 agents.");

  const load = startLoad(small, "/hold", 80);
  await expect.poll(() => load.reasons).toContain("memory");
  await waitForText(memory, "Requests are shed for memory on 1 of 2 agents.");
  await waitForText(memory.locator("tbody tr").first(), "of 64 MiB");
  await waitForText(memory.locator("tbody tr").last(), "of 512 MiB");
  expect(await large.countAdmitted("alice", 3)).toBe(3);
  await auditOnDesktopAndPhone(page);
  await getLink(page, "Live").click();
  await waitForText(getRegion(page, "Now"), "On 1 of 2 agents, the service has no memory for the request.");
});

test("global limits are shown as fallen back once Redis has stopped", async ({ page, controlPlane }) => {
  const redis = await startRedis();
  onTestFinished(redis.stop);
  const service = await startReplica(controlPlane, "billing", redis.flags);
  await service.put("api", `${buildMonthlyRule(1000, "global")}on_redis_down: refuse\n`);
  await page.goto("#/services/billing/agents");
  const card = getRegion(page, "Global limits");
  await waitForText(card, "Global limits are in effect on 1 of 1 agent, counted by Redis.");
  await expect.poll(() => service.countAdmitted("alice", 3)).toBe(3);

  const stoppedAt = Date.now();
  await redis.stop();
  await getLink(page, "Live").click();
  await waitForText(card, "Global limits have fallen back on 1 of 1 agent.");
  await waitForText(card, "1 rule refuses every request.");
  await waitForText(card, "Redis is unavailable");
  expect((await service.request("alice")).headers.get("x-spillway-reason")).toBe("redis_down");
  const readSince = async () => Date.parse((await card.locator("time").getAttribute("datetime")) ?? "");
  await expect.poll(readSince).toBeGreaterThanOrEqual(stoppedAt);
  await auditOnDesktopAndPhone(page);
});

test("a lost gossip peer is shown with the share that remains, until it returns", async ({ page, controlPlane }) => {
  const first = await startReplica(controlPlane, "feed", ["-gossip"]);
  await first.put("api", buildMonthlyRule(20, "global"));
  await page.goto("#/services/feed/agents");
  const card = getRegion(page, "Global limits");
  await waitForText(card, "in effect on 1 of 1 agent");
  const second = await startReplica(controlPlane, "feed", ["-gossip"]);
  let userCount = 0;
  const getRemainingAfterBothAgents = async () => {
    const user = `user-${userCount++}`;
    await second.request(user);
    await sleep(300);
    return (await first.request(user)).headers.get("x-ratelimit-remaining");
  };
  await expect.poll(getRemainingAfterBothAgents).toBe("18");
  await waitForText(card, "Global limits are in effect on 2 of 2 agents, counted by gossip.");

  // A frozen process keeps its port, so its peer cannot tell it from a partition.
  second.signal("SIGSTOP");
  await waitForText(card, "check TCP and UDP to 127.0.0.1:");
  await waitForText(card, "The agents that it reaches share 1/2 of each limit.");
  expect(await first.countAdmitted("bob", 20)).toBe(10);

  second.signal("SIGCONT");
  await waitForText(card, "Global limits are in effect on 2 of 2 agents");
  await expect.poll(() => first.countAdmitted("bob", 1)).toBe(1);
});

test("settings show an agent's own values, and whether each is in effect", async ({ page, controlPlane }) => {
  const service = await startReplica(controlPlane, "edge", ["-trust-loopback", "-client-ip-header", "X-User"]);
  await service.put("api", 'key: "{ip}"\nrate: 2\nperiod: 12h\n');
  await expect.poll(() => service.getLimit("192.0.2.1")).toBe("2");
  const countAdmittedPerClient = async (addresses: string[]) => {
    const counts = [];
    for (const address of addresses) counts.push(await service.countAdmitted(address, 3));
    return counts;
  };
  await page.goto("#/services/edge/settings");
  const header = getRegion(page, "Settings in effect").getByRole("listitem").filter({ hasText: "X-User" });
  await waitForText(header, "From Config.ClientIPHeader on 1 of 1 agent");
  expect(await header.getByText("Not in effect").count()).toBe(0);
  expect(await countAdmittedPerClient(["192.0.2.2", "192.0.2.3"])).toEqual([2, 2]);

  await controlPlane.etcdctl("put", "/limiter_settings/edge", "client_ip_header: X-Other");
  await waitForText(header, "Not in effect");
  expect(await countAdmittedPerClient(["192.0.2.4", "192.0.2.5"])).toEqual([2, 0]);
  await auditOnDesktopAndPhone(page);
});
