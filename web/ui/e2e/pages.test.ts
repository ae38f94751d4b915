import type { Locator } from "playwright-core";
import { expect } from "vitest";
import { auditAccessibility, getButton, getDialog, getField, getLink, getRegion, waitForText, test } from "./browser";
import { buildPerUserRule } from "./programs";

test.for([
  { colorScheme: "light", width: 1280 },
  { colorScheme: "dark", width: 375 },
] as const)(
  "every page is accessible in $colorScheme at $width px",
  async ({ colorScheme, width }, { page, service }) => {
    await service.put("api", buildPerUserRule(2));
    await service.put("api/user:a-rather-long-name@customer.example.com", "rate: 0\nnote: Scraping the catalogue.\n");
    await service.put("trial", `mode: shadow\n${buildPerUserRule(1)}`);
    await service.put("broken", "rtae: 1\n");
    await service.put("payments", "match: {path: /fail}\nbreaker: {force: open}\n");
    await expect.poll(async () => (await service.request("probe", "/fail")).status).toBe(503);
    await service.countAdmitted("eve", 50);
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize({ width, height: 800 });

    await waitForText(getRegion(page, "Needs attention"), "The breaker of payments is open");
    const servicePath = `services/${service.name}`;
    for (const [path, text] of [
      ["", "Recent changes"],
      ["agents", "Last report"],
      ["call-graph", "Each service is listed under its callers"],
      ["history", "Created api"],
      ["tokens", "Only the admin token"],
      [servicePath, "user:eve"],
      [`${servicePath}/rules`, "Invalid"],
      [`${servicePath}/rules/trial`, "In shadow"],
      [`${servicePath}/new`, "Daily budget"],
      [`${servicePath}/overrides`, "Blocked"],
      [`${servicePath}/try`, "See which rules apply to a request"],
      [`${servicePath}/settings`, "JWKS URL"],
      ["nowhere", "Page not found"],
    ] as const) {
      await page.goto(`#/${path}`);
      await page.getByText(text).first().waitFor({ state: "attached" });
      await auditAccessibility(page);
    }
  },
);

test("a rate is changed by keyboard alone, and focus is never lost", async ({ page, service }) => {
  await service.put("api", buildPerUserRule(2));
  const focusWithTab = async (target: Locator) => {
    await target.waitFor();
    const isFocused = () => target.evaluate((element) => element === document.activeElement);
    for (let presses = 0; presses < 60 && !(await isFocused()); presses++) await page.keyboard.press("Tab");
    expect(await isFocused()).toBe(true);
  };
  for (const target of [
    getLink(page.getByRole("navigation"), service.name),
    getLink(page, "Rules"),
    getLink(page, "api"),
  ]) {
    await focusWithTab(target);
    await page.keyboard.press("Enter");
  }
  await focusWithTab(getField(page, "Rate"));
  await page.keyboard.type("3");
  await page.keyboard.press("Control+s");
  await getDialog(page).locator("button[type=submit]:enabled").waitFor();
  await page.keyboard.press("Enter");
  await getDialog(page).waitFor({ state: "detached" });
  await getField(page, "Rate").and(page.locator(":focus")).waitFor();
  await expect.poll(() => service.getLimit("alice")).toBe("3");
});

test("the mobile menu links to every page, and the theme persists", async ({ page }) => {
  await page.setViewportSize({ width: 375, height: 700 });
  await getButton(page, "Menu").click();
  await getButton(page, "Switch to the dark theme").click();
  await getLink(page, "Agents").click();
  await page.getByRole("heading", { name: "Agents" }).waitFor();
  expect(await getLink(page, "Agents").count()).toBe(0);
  await page.reload();
  await getButton(page, "Menu").waitFor();
  expect(await page.evaluate(() => getComputedStyle(document.documentElement).colorScheme)).toBe("dark");
});
