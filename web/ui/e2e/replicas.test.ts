import { expect, onTestFinished } from "vitest";
import {
  getField,
  getLink,
  logIn,
  logOut,
  lookUpKey,
  saveDraft,
  test,
  waitForAgents,
  waitForText,
  waitForUsage,
} from "./browser";
import { buildMonthlyRule, startControlPlane, startEtcd, startService } from "./programs";
import { startProxy } from "./proxy";

const adminToken = "the-admin-token-of-both-replicas";

/** Starts two replicas on one etcd. The first is the leader. */
async function startReplicas() {
  const etcd = await startEtcd();
  onTestFinished(etcd.stop);
  const startReplica = async () => {
    const replica = await startControlPlane([`--etcd=${etcd.readyOutput}`], adminToken);
    onTestFinished(replica.stop);
    return replica;
  };
  return { etcd, leader: await startReplica(), follower: await startReplica() };
}

test("behind a round-robin balancer, the console is consistent and survives the loss of the leader", async ({
  anonymousPage: page,
  expectedErrors,
}) => {
  const { leader, follower } = await startReplicas();
  const service = await startService(leader, "shop");
  onTestFinished(service.stop);
  await service.put("api", buildMonthlyRule(1, "local"));
  for (const replica of [leader, follower]) await waitForAgents(replica, "shop", 1);
  let healthy = [leader, follower];
  let requestCount = 0;
  const origin = await startProxy((path) => {
    // The event stream is on the replica that will fail.
    const replica = healthy[path.endsWith("/events") ? 0 : requestCount++ % healthy.length];
    return replica && replica.origin + path;
  });

  await page.goto(`${origin}/#/services/shop/rules/api`);
  await logIn(page, adminToken);
  await getField(page, "Rate").fill("4");
  await saveDraft(page);
  await waitForText(page, "Applied on 1 of 1 agent");
  await expect.poll(() => service.getLimit("bob")).toBe("4");
  expect(await service.countAdmitted("alice", 9)).toBe(4);
  await getField(page, "Rate").fill("6");

  expectedErrors.push(/net::ERR_|status of 502/);
  await leader.stop();
  await waitForText(page, "Disconnected from the control plane");
  healthy = [follower];
  await page.getByText("Offline").waitFor({ state: "detached" });
  await saveDraft(page);
  await expect.poll(() => service.getLimit("bob")).toBe("6");
  await getLink(page, "Usage").click();
  await lookUpKey(page, "user:alice");
  await waitForUsage(page, /api month 4 6 2/);
  expect(await service.countAdmitted("alice", 9)).toBe(2);
  await getLink(page, "History").first().click();
  await expect.poll(() => page.getByRole("row", { name: /Changed api.*admin/ }).count()).toBe(2);
});

test("a login, a change and a logout on one replica reach a console on the other, also while etcd is down", async ({
  anonymousPage: page,
  browser,
  expectedErrors,
}) => {
  const { etcd, leader, follower } = await startReplicas();
  await leader.etcdctl("put", "/limiter_rules/shop/api", buildMonthlyRule(1, "local"));
  await page.goto(`${follower.origin}/#/services/shop/rules/api`);
  await logIn(page, adminToken);
  // The second browser keeps its copy of the cookie after the logout.
  const otherContext = await browser.newContext({ storageState: await page.context().storageState() });
  onTestFinished(() => otherContext.close());
  const otherPage = await otherContext.newPage();
  await otherPage.goto(`${leader.origin}/#/services/shop/rules/api`);
  await expect.poll(() => getField(otherPage, "Rate").inputValue()).toBe("1");

  await getField(page, "Rate").fill("4");
  await saveDraft(page);
  await expect.poll(() => getField(otherPage, "Rate").inputValue()).toBe("4");

  await etcd.stop();
  await waitForText(page, "etcd is unreachable");
  await logOut(page, expectedErrors);
  await getField(page, "Token").waitFor();
  await page.getByText("The session has ended").waitFor({ state: "detached" });
  await waitForText(otherPage, "The session has ended");
});
