// These tests compare what a page claims with the responses of the service.
import { readFile } from "node:fs/promises";
import { expect, onTestFinished } from "vitest";
import {
  auditAccessibility,
  getButton,
  getDialog,
  getField,
  getLink,
  getRegion,
  selectRadio,
  test,
  waitForRollout,
  waitForText,
} from "./browser";
import { buildPerUserRule, startService } from "./programs";

test("an agent that is started in shadow mode is never shown as enforcing", async ({ page, controlPlane }) => {
  const service = await startService(controlPlane, "shadowed", ["-mode", "shadow"]);
  onTestFinished(service.stop);
  await service.put("api", `${buildPerUserRule(0)}breaker: {force: open}\n`);
  await waitForText(getRegion(page, "Needs attention"), "its requests still reach the handler");
  await waitForText(getRegion(page, "Needs attention"), "The mode is shadow on 1 of 1 agent");
  expect(await service.countAdmitted("alice", 3)).toBe(3);

  await page.goto(`#/services/${service.name}/try`);
  await waitForText(page, "In effect: shadow");
  await getButton(page, "Try it").click();
  await waitForText(page, "the service admits every request");
  await auditAccessibility(page);
  await service.put("api/user:alice", "rate: 5\n");
  await waitForText(page, "has changed since this answer");
  await getField(page, "Path or URL").fill("/other");
  await page.getByText("the service admits every request").waitFor({ state: "detached" });

  await getLink(page, "Rules").click();
  await page.getByRole("row", { name: /^api .* In effect: shadow/ }).waitFor();
});

test("raising a key that escalate has blocked shows the block, and offers to end it", async ({ page, service }) => {
  await service.put("api", `${buildPerUserRule(1)}escalate: {block_after: 2, for: 1h}\n`);
  await expect.poll(() => service.countAdmitted("eve", 5)).toBe(0);
  await page.goto(`#/services/${service.name}`);
  await getButton(page, "Raise user:eve").click();
  await getField(page, "Rate").fill("4");
  await getButton(page, "Save override").click();
  await waitForText(getDialog(page), /In effect now: The key is blocked by escalate/);
  expect(await service.countAdmitted("eve", 1)).toBe(0);
  await getButton(page, "Reset the key to end the block").click();
  await waitForText(getDialog(page), /In effect now: The key's limit is 4 per/);
  await waitForRollout(page);
  expect(await service.countAdmitted("eve", 5)).toBe(4);
});

test("a service shows the settings that it inherits, and can take the same mode", async ({
  page,
  controlPlane,
  service,
}) => {
  await service.put("api", buildPerUserRule(0));
  await controlPlane.etcdctl("put", "/limiter_settings/_all", "{mode: shadow, trusted_proxies: [10.0.0.0/8]}");
  await page.goto(`#/services/${service.name}/rules`);
  await getLink(page, "Settings").click();
  await waitForText(getRegion(page, "Settings in effect"), "10.0.0.0/8");
  expect(await getField(page, "Trusted proxies").getAttribute("placeholder")).toBe("10.0.0.0/8 (from All services)");
  await auditAccessibility(page);

  await selectRadio(page, "Shadow");
  await getButton(page, "Switch to shadow").click();
  await waitForRollout(page);
  await controlPlane.etcdctl("del", "/limiter_settings/_all");
  await getRegion(page, "Settings in effect").getByText("10.0.0.0/8").waitFor({ state: "detached" });
  expect(await controlPlane.etcdctl("get", `/limiter_settings/${service.name}`)).toContain("mode: shadow");
  expect(await service.countAdmitted("alice", 3)).toBe(3);
});

test("the shadow card counts only the requests that the current version decided", async ({
  page,
  controlPlane,
  service,
}) => {
  await service.put("api", `mode: shadow\n${buildPerUserRule(1000)}`);
  await page.goto(`#/services/${service.name}/rules/api`);
  await waitForText(page, "Applied on 1 of 1 agent");
  await service.countAdmitted("alice", 20);
  await waitForText(page, "It would have refused 0 of 20 requests");
  await service.put("api", `mode: shadow\n${buildPerUserRule(2)}`);
  await waitForText(page, "No request matched this version");
  await expect
    .poll(
      async () =>
        (await controlPlane.api.GET("/services/{service}/rollout", { params: { path: { service: service.name } } }))
          .data?.applied,
    )
    .toBe(1);
  await service.countAdmitted("bob", 10);
  await waitForText(page, "It would have refused 8 of 10 requests");
});

test("the export marks invalid and expired overrides", async ({ page, service }) => {
  await service.put("api", buildPerUserRule(2));
  await service.put("api/user:expired", "rate: 9\nexpires: 2020-01-01T00:00:00Z\n---\nrate: 8\n");
  await service.put("gone/user:orphan", "rate: 7\n");
  await page.goto(`#/services/${service.name}/overrides`);
  await waitForText(page, "user:orphan");
  const download = page.waitForEvent("download");
  await getButton(page, "Export CSV").click();
  const text = await readFile(await (await download).path(), "utf8");
  expect(text).toMatch(/"rate 9",.*"expired",""\r\n.*"rate 8",.*"in effect"/);
  expect(text).toMatch(/"rate 7",.*"invalid"/);
  await expect.poll(() => service.getLimit("expired")).toBe("8");
});
