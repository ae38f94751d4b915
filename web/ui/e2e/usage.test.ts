import { readFile } from "node:fs/promises";
import type { BrowserContextOptions } from "playwright-core";
import { expect } from "vitest";
import {
  auditAccessibility,
  getButton,
  getDialog,
  getField,
  getLink,
  getRegion,
  lookUpKey,
  test as base,
  waitForRollout,
  waitForText,
  waitForUsage,
} from "./browser";

const test = base.extend<{ contextOptions: BrowserContextOptions }>({
  contextOptions: ({}, use) => use({ timezoneId: "Asia/Tokyo" }),
});

const monthlyRule = `key: user:{headers.x-user}
rate: 3
period: month
scope: local
overrides:
  - when: headers["x-user"] == "alice"
    rate: 2000
`;

test("a key's usage is looked up, granted more and exported", async ({ page, service }) => {
  await service.put("monthly", monthlyRule);
  await expect.poll(() => service.getLimit("bob")).toBe("3");
  await service.countAdmitted("alice", 40);
  await page.goto(`#/services/${service.name}/usage`);
  await lookUpKey(page, "user:alice");
  await waitForUsage(page, /monthly.* 40 2,000 1,960/);

  await getButton(page, "Grant to user:alice on monthly").click();
  await getField(page, "Amount").fill("500");
  await getButton(page, "Add grant").click();
  await waitForText(getDialog(page), "In effect now: The key's limit is 2500 per month. Its latest request matched");
  await waitForRollout(page);
  await waitForUsage(page, /40 2,500 500 granted 2,460/);
  expect(await service.getLimit("alice")).toBe("2500");

  const heaviest = getRegion(page, "Heaviest keys");
  await getField(heaviest, "Rule").fill("monthly");
  await page.keyboard.press("Enter");
  await waitForText(heaviest, "user:bob");
  await auditAccessibility(page);
  const download = page.waitForEvent("download");
  await getLink(page, "Export CSV").click();
  expect(await readFile(await (await download).path(), "utf8")).toContain("monthly,user:alice,41,2500,2459,");
});

test("an override is scheduled, and a rate with a plus sign is rejected", async ({ page, service, expectedErrors }) => {
  expectedErrors.push(/status of 422/);
  await service.put("monthly", monthlyRule);
  await page.goto(`#/services/${service.name}/overrides`);
  await getButton(page, "Add override").click();
  await getField(page, "Rule").fill("monthly");
  await getField(page, "Key").fill("user:bob");
  await getField(page, "Rate").fill("+50");
  await getButton(page, "Save override").click();
  await waitForText(getDialog(page), "does not add to it");

  await getField(page, "Rate").fill("50");
  await getField(page, "Starts").fill("2100-01-08T09:00");
  await getButton(page, "Save override").click();
  await waitForRollout(page);
  await waitForText(page, "Scheduled");
  expect(await service.getLimit("bob")).toBe("3");
});

test("a key's override is scheduled in the browser's time zone, and cancelled", async ({ page, service }) => {
  await service.put("concurrent", "key: user:{headers.x-user}\nconcurrency: 5\n");
  await service.put("monthly", monthlyRule);
  await service.put("monthly/user:bob", "rate: 7\n");
  await page.goto(`#/services/${service.name}/usage`);
  await lookUpKey(page, "user:bob");
  await getButton(page, "Add or schedule").click();
  await getField(getDialog(page), "Rule").selectOption("monthly");
  await getField(page, "Rate").fill("50");
  await getField(page, "Starts").fill("2100-01-08T09:00");
  await waitForText(getDialog(page), "8 Jan 2100, 09:00 UTC+9, which is 8 Jan 2100, 00:00 UTC");
  await getField(page, "Expires").selectOption("At a given time");
  await getField(page, "Expiry time").fill("2100-01-09T18:30");
  await auditAccessibility(page);
  await getButton(page, "Save override").click();
  await waitForText(getDialog(page), "In effect now: The key's limit is 7 per month");
  await waitForRollout(page);
  await page
    .getByRole("row", { name: /rate 50 monthly Scheduled 8 Jan 2100, 09:00 UTC\+9.*9 Jan 2100, 18:30 UTC\+9/ })
    .waitFor();
  expect(await service.read("monthly/user:bob")).toContain(
    "starts: 2100-01-08T00:00:00Z\nexpires: 2100-01-09T09:30:00Z",
  );
  expect(await service.getLimit("bob")).toBe("7");
  await page.setViewportSize({ width: 375, height: 800 });
  await auditAccessibility(page);

  await getButton(page, "Cancel override: rate 50 on monthly").click();
  await getButton(getDialog(page), "Cancel override").click();
  await waitForRollout(page);
  expect(await service.read("monthly/user:bob")).toBe("rate: 7\n");
});

test("the look-up follows the start of an override without a reload", async ({ page, service }) => {
  await service.put("monthly", monthlyRule);
  await page.goto(`#/services/${service.name}/usage`);
  await lookUpKey(page, "user:bob");
  await waitForUsage(page, /month 0 3 3/);
  const starts = new Date(Date.now() + 3000).toISOString();
  await service.put("monthly/user:bob", `rate: 50\nstarts: ${starts}\n---\nrate: 7\n`);
  await page.getByRole("row", { name: /rate 50 monthly In effect/ }).waitFor();
  await page.getByRole("row", { name: /rate 7 monthly Superseded/ }).waitFor();
  await waitForUsage(page, /month 0 50 50/);
  expect(await service.getLimit("bob")).toBe("50");
});
