import axe from "axe-core";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium, type Browser, type BrowserContextOptions, type Locator, type Page } from "playwright-core";
import { expect, test as base } from "vitest";
import { startControlPlane, startService, type ControlPlane, type Service } from "./programs";

function findChromium(): string {
  const onPath = (process.env.PATH ?? "")
    .split(delimiter)
    .flatMap((dir) => ["chromium", "chromium-browser", "google-chrome"].map((name) => join(dir, name)));
  const found = process.env.CHROMIUM ?? onPath.find(existsSync);
  if (!found) throw new Error("No Chromium is on PATH: install it, or set CHROMIUM to its path.");
  return found;
}

/** Waits until agentCount agents of a service report to controlPlane, and all have its newest change. */
export async function waitForAgents(controlPlane: ControlPlane, service: string, agentCount: number) {
  await expect
    .poll(
      async () => (await controlPlane.api.GET("/services/{service}/rollout", { params: { path: { service } } })).data,
    )
    .toMatchObject({ agents: agentCount, applied: agentCount });
}

interface Fixtures {
  browser: Browser;
  controlPlane: ControlPlane;
  /** A running service that no other test uses. */
  service: Service;
  /** Patterns of the browser errors that the test expects. Any other error fails the test. */
  expectedErrors: RegExp[];
  contextOptions: BrowserContextOptions;
  /** A page with no login. */
  anonymousPage: Page;
  /** The same page, logged in as the admin. */
  page: Page;
}

export const test = base.extend<Fixtures>({
  browser: [
    async ({}, use) => {
      const browser = await chromium.launch({
        executablePath: findChromium(),
        args: ["--disable-gpu", "--disable-quic"],
      });
      await use(browser);
      await browser.close();
    },
    { scope: "file" },
  ],
  controlPlane: [
    async ({}, use) => {
      const controlPlane = await startControlPlane();
      await use(controlPlane);
      await controlPlane.stop();
    },
    { scope: "file" },
  ],
  async service({ controlPlane, task }, use) {
    const service = await startService(controlPlane, `shop${task.id.slice(task.id.indexOf("_"))}`);
    await waitForAgents(controlPlane, service.name, 1);
    await use(service);
    await service.stop();
  },
  expectedErrors: ({}, use) => use([]),
  contextOptions: ({}, use) => use({}),
  async anonymousPage({ browser, contextOptions, controlPlane, expectedErrors, task }, use) {
    const context = await browser.newContext({
      baseURL: controlPlane.origin,
      viewport: { width: 1280, height: 900 },
      ...contextOptions,
    });
    context.setDefaultTimeout(30_000);
    const page = await context.newPage();
    const errors: string[] = [];
    page.on(
      "console",
      (message) => message.type() === "error" && errors.push(`${message.text()} ${message.location().url}`),
    );
    page.on("pageerror", (error) => errors.push(error.message));
    page.on("request", (request) => {
      const { origin } = new URL(request.url());
      if (!request.isNavigationRequest() && origin !== new URL(page.url()).origin)
        errors.push(`A request left the origin: ${request.url()}`);
    });
    await use(page);
    if (task.result?.state === "fail") await page.screenshot({ path: `test-results/${task.name}.png`, fullPage: true });
    await context.close();
    expect(errors.filter((error) => !expectedErrors.some((pattern) => pattern.test(error)))).toEqual([]);
  },
  async page({ anonymousPage, controlPlane }, use) {
    await anonymousPage.goto("/");
    await logIn(anonymousPage, controlPlane.adminToken);
    await use(anonymousPage);
  },
});

export const getButton = (container: Page | Locator, name: string) =>
  container.getByRole("button", { name, exact: true });
export const getLink = (container: Page | Locator, name: string) => container.getByRole("link", { name, exact: true });
export const getField = (container: Page | Locator, label: string) => container.getByLabel(label, { exact: true });
export const getRegion = (page: Page, name: string) => page.getByRole("region", { name, exact: true });
export const getDialog = (page: Page) => page.getByRole("dialog");
export const selectRadio = (container: Page | Locator, name: string) =>
  container.getByRole("radio", { name, exact: true }).click();

/** Waits until a text is on screen. */
export const waitForText = (container: Page | Locator, text: string | RegExp) =>
  container.getByText(text).filter({ visible: true }).first().waitFor();

export async function logIn(page: Page, token: string) {
  await getField(page, "Token").fill(token);
  await page.keyboard.press("Enter");
  await getButton(page, "Log out").waitFor();
}

export async function logOut(page: Page, expectedErrors: RegExp[]) {
  // A refetch may be in flight when the session ends.
  expectedErrors.push(/status of 401/);
  await getButton(page, "Log out").click();
}

export async function saveDraft(page: Page) {
  await getButton(page, "Review and save").click();
  await getButton(getDialog(page), "Save").click();
  await getDialog(page).waitFor({ state: "detached" });
}

/** Waits for the dialog to report the rollout of its change, and closes it. */
export async function waitForRollout(page: Page, agentCount = 1) {
  await waitForText(getDialog(page), `Applied on ${agentCount} of ${agentCount} agent`);
  await getButton(getDialog(page), "Close").click();
}

/** Fails on any violation that axe finds, or if the page overflows horizontally. */
export async function auditAccessibility(page: Page) {
  if (!(await page.evaluate(() => "axe" in window))) await page.evaluate(axe.source);
  const { violations, overflow } = await page.evaluate(async () => ({
    violations: (
      await (window as unknown as { axe: typeof axe }).axe.run({ preload: false, resultTypes: ["violations"] })
    ).violations,
    overflow: document.documentElement.scrollWidth - innerWidth,
  }));
  expect
    .soft(
      violations.flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html} ${node.failureSummary ?? ""}`)),
      page.url(),
    )
    .toEqual([]);
  expect.soft(overflow, page.url()).toBeLessThanOrEqual(0);
}

/** Looks up key on the Usage tab of a service. */
export async function lookUpKey(page: Page, key: string) {
  await getField(getRegion(page, "Usage of a key"), "Key").fill(key);
  await getButton(page, "Look up").click();
}

/** Waits for a row of the look-up that matches pattern. On a loaded machine, an agent can miss a look-up's timeout. */
export async function waitForUsage(page: Page, pattern: RegExp) {
  const region = getRegion(page, "Usage of a key");
  await expect
    .poll(async () => {
      if (await region.getByText("did not answer").count()) await getButton(region, "Look up").click();
      return region.getByRole("row", { name: pattern }).count();
    })
    .toBe(1);
}
