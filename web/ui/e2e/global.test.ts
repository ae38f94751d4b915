// These tests act on rules with scope: global, and compare the console's claims with two agents that share a Redis.
import type { Page } from "playwright-core";
import { expect, onTestFinished } from "vitest";
import {
  getButton,
  getDialog,
  getField,
  lookUpKey,
  selectRadio,
  test,
  waitForAgents,
  waitForRollout,
  waitForText,
  waitForUsage,
} from "./browser";
import { buildMonthlyRule, startRedis, startService, type ControlPlane } from "./programs";

async function startFleet(controlPlane: ControlPlane, name: string, rule: string) {
  const redis = await startRedis();
  onTestFinished(redis.stop);
  await controlPlane.etcdctl("put", `/limiter_rules/${name}/api`, rule);
  const agents = await Promise.all([1, 2].map(() => startService(controlPlane, name, redis.flags)));
  for (const agent of agents) onTestFinished(agent.stop);
  await waitForAgents(controlPlane, name, agents.length);

  /** Sends requestCount requests as eve to each agent in turn, and returns the number admitted. */
  async function countAdmitted(requestCount: number) {
    let admitted = 0;
    for (const agent of agents) admitted += await agent.countAdmitted("eve", requestCount);
    return admitted;
  }
  /** Expects the agents together to admit exactly remaining more requests. A lease may delay the last of them. */
  async function assertRemaining(remaining: number) {
    let admitted = 0;
    await expect
      .poll(async () => (admitted += await countAdmitted(Math.ceil(remaining / 2))))
      .toBeGreaterThanOrEqual(remaining);
    expect(admitted + (await countAdmitted(3))).toBe(remaining);
  }
  return { redis, agents, countAdmitted, assertRemaining };
}

/** Submits the open dialog, and waits until it shows claim and both agents have the change. */
async function submitAction(page: Page, submitLabel: string, claim: string) {
  await getButton(getDialog(page), submitLabel).click();
  await waitForText(getDialog(page), `In effect now: ${claim}`);
  await waitForRollout(page, 2);
}

async function openAction(page: Page, action: string) {
  await getButton(page, "Add or schedule").click();
  await selectRadio(getDialog(page), action);
}

test.for(["exact", "leased"])(
  "every action on a key holds across agents with sync: %s",
  async (sync, { page, controlPlane }) => {
    const name = `global-${sync}`;
    const fleet = await startFleet(controlPlane, name, `${buildMonthlyRule(40, "global")}sync: ${sync}\n`);
    await fleet.assertRemaining(40);
    await page.goto(`#/services/${name}/usage`);
    await lookUpKey(page, "user:eve");
    await waitForUsage(page, /api month 40 40 0/);

    await getButton(page, "Grant to user:eve on api").click();
    await getField(page, "Amount").fill("10");
    await submitAction(page, "Add grant", "The key's limit is 50 per month");
    await waitForUsage(page, /40 50 10 granted 10/);
    await fleet.assertRemaining(10);

    await openAction(page, "Set limit");
    await getField(page, "Rate").fill("60");
    await submitAction(page, "Save override", "The key's limit is 70 per month");
    await waitForUsage(page, /50 70 10 granted 20/);
    await fleet.assertRemaining(20);

    await getButton(page, "Remove grant: grant 10 on api").click();
    await submitAction(page, "Remove grant", "The key's limit is 60 per month");
    await waitForUsage(page, /70 60 0/);
    await fleet.assertRemaining(0);

    await openAction(page, "Exempt");
    await submitAction(page, "Exempt key", "The key is exempt");
    expect(await fleet.countAdmitted(10)).toBe(20);

    await openAction(page, "Reset usage");
    await submitAction(page, "Reset key", "The key is exempt");
    await openAction(page, "Block");
    await submitAction(page, "Block key", "The key is blocked");
    await fleet.assertRemaining(0);

    await getButton(page, "Remove override: Blocked on api").click();
    await submitAction(page, "Remove override", "The key is exempt");
    await getButton(page, "Remove override: Exempt on api").click();
    await submitAction(page, "Remove override", "The key's limit is 60 per month");
    await waitForUsage(page, /month 0 60 60/);
    await fleet.assertRemaining(60);
  },
);

test("without Redis, usage is unknown and a block still holds", async ({ page, controlPlane }) => {
  const fleet = await startFleet(controlPlane, "outage", buildMonthlyRule(40, "global"));
  expect(await fleet.countAdmitted(2)).toBe(4);
  await fleet.redis.stop();
  await page.goto("#/services/outage/usage");
  await lookUpKey(page, "user:eve");
  await waitForUsage(page, /not responding month Unknown 40 Unknown/);

  await openAction(page, "Block");
  await submitAction(page, "Block key", "The key is blocked");
  expect(await fleet.countAdmitted(3)).toBe(0);
});
