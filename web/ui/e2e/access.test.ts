import { gzipSync } from "node:zlib";
import type { Response } from "playwright-core";
import { expect } from "vitest";
import {
  auditAccessibility,
  getButton,
  getDialog,
  getField,
  getLink,
  logIn,
  logOut,
  saveDraft,
  waitForText,
  test,
} from "./browser";
import { buildPerUserRule, startControlPlane } from "./programs";
import { startProxy } from "./proxy";

test("the printed link logs in, and the first page is within its size budget and shows setup code", async ({
  anonymousPage,
  controlPlane,
  expectedErrors,
  annotate,
}) => {
  const responses: Response[] = [];
  anonymousPage.on("response", (response) => !response.url().includes("/api/") && responses.push(response));
  await anonymousPage.goto(controlPlane.loginLink);
  await waitForText(anonymousPage, "Connect your first service");
  await waitForText(anonymousPage, controlPlane.etcd);
  expect(anonymousPage.url()).not.toContain("code");

  await anonymousPage.evaluate(() => document.fonts.ready.then(() => undefined));
  const sizes = await Promise.all(responses.map(async (response) => gzipSync(await response.body()).length));
  const total = sizes.reduce((sum, size) => sum + size);
  await annotate(`The first load is ${total} bytes, compressed.`);
  expect(total).toBeLessThan(300_000);
  await auditAccessibility(anonymousPage);

  await logOut(anonymousPage, expectedErrors);
  await getField(anonymousPage, "Token").waitFor();
  await anonymousPage.reload();
  await getField(anonymousPage, "Token").waitFor();
});

test("two control planes on one host have separate sessions", async ({
  page,
  controlPlane,
  expectedErrors,
  onTestFinished,
}) => {
  const other = await startControlPlane();
  onTestFinished(other.stop);
  const otherPage = await page.context().newPage();
  await otherPage.goto(other.origin);
  await logIn(otherPage, other.adminToken);
  await page.reload();
  await logOut(page, expectedErrors);
  await getField(page, "Token").waitFor();
  await otherPage.reload();
  await getButton(otherPage, "Log out").waitFor();
  await logIn(page, controlPlane.adminToken);
});

test("a wrong token is refused, and a link to a page survives the login", async ({
  anonymousPage,
  controlPlane,
  expectedErrors,
}) => {
  expectedErrors.push(/401.*\/session/);
  await anonymousPage.goto("#/tokens");
  await getField(anonymousPage, "Token").fill("not the token");
  await getButton(anonymousPage, "Log in").click();
  await anonymousPage.getByRole("alert").waitFor();
  await auditAccessibility(anonymousPage);
  await logIn(anonymousPage, ` ${controlPlane.adminToken} `);
  await getButton(anonymousPage, "New token").waitFor();
});

test("a viewer sees no control that would fail, and revoking logs them out", async ({
  page,
  controlPlane,
  service,
  expectedErrors,
}) => {
  await service.put("api", `mode: shadow\n${buildPerUserRule(1)}`);
  await service.put("api/user:alice", "rate: 2\n");
  await getLink(page, "Tokens").click();
  await getButton(page, "New token").click();
  await getField(page, "Name").fill("watcher");
  await getButton(page, "Create token").click();
  const secret = await getDialog(page).locator("pre").innerText();
  await getButton(page, "Close").click();
  await getButton(page, "Revoke watcher").waitFor();
  await logOut(page, expectedErrors);
  await logIn(page, secret);
  await service.countAdmitted("bob", 50);

  const editControlPattern = /save|new|add|edit|delete|enforce|raise|block|exempt|reset|expire|undo|roll back|tokens/i;
  for (const [path, text] of [
    ["", "user:bob"],
    ["rules", "api"],
    ["rules/api", "In shadow"],
    ["overrides", "user:alice"],
    ["settings", "JWKS URL"],
    ["history", "Created api"],
  ] as const) {
    await page.goto(`#/services/${service.name}/${path}`);
    await waitForText(page, text);
    expect(
      await page.locator("a, button").filter({ hasText: editControlPattern, visible: true }).allTextContents(),
    ).toEqual([]);
    expect(await page.locator("fieldset input:enabled, [aria-label='Service mode']").count()).toBe(0);
  }
  await getButton(page, "View diff").first().click();
  await getDialog(page).locator("ins").first().waitFor();
  expect(await getDialog(page).getByRole("button").allTextContents()).toEqual(["Close"]);

  await controlPlane.api.DELETE("/tokens", { params: { query: { name: "watcher" } } });
  await waitForText(page, "The session has ended, because its token was revoked");
});

test("an editor of one service changes only that, and an admin revokes the token", async ({
  anonymousPage,
  controlPlane,
  service,
  expectedErrors,
}) => {
  const { data } = await controlPlane.api.POST("/tokens", {
    body: { name: "team", role: "editor", services: [service.name] },
  });
  await anonymousPage.goto(`#/services/${service.name}/rules`);
  await logIn(anonymousPage, data?.secret ?? "");
  await getLink(anonymousPage, "New rule").waitFor();
  await getLink(anonymousPage, "All services").click();
  await waitForText(anonymousPage, "No rules yet");
  expect(await getLink(anonymousPage, "New rule").count()).toBe(0);

  await logOut(anonymousPage, expectedErrors);
  await logIn(anonymousPage, controlPlane.adminToken);
  await getLink(anonymousPage, "Tokens").click();
  await getButton(anonymousPage, "Revoke team").click();
  await getButton(getDialog(anonymousPage), "Revoke").click();
  await waitForText(anonymousPage, "Revoked team");
  const refused = await fetch(`${controlPlane.origin}/api/v1/services`, {
    headers: { Authorization: `Bearer ${data?.secret ?? ""}` },
  });
  expect(refused.status).toBe(401);
});

test("it works behind a proxy, under a path prefix", async ({ anonymousPage, controlPlane, service }) => {
  const prefix = "/ops/spillway";
  const origin = await startProxy((path) =>
    path.startsWith(`${prefix}/`) ? controlPlane.origin + path.slice(prefix.length) : undefined,
  );
  await service.put("api", buildPerUserRule(1));
  await anonymousPage.goto(`${origin}${prefix}/#/services/${service.name}/rules/api`);
  await logIn(anonymousPage, controlPlane.adminToken);
  await getField(anonymousPage, "Rate").fill("4");
  await saveDraft(anonymousPage);
  await waitForText(anonymousPage, "Applied on 1 of 1 agent");
  expect(await service.countAdmitted("alice", 9)).toBe(4);
});

test("a control plane outage shows a banner, does not affect the service, and loses no data", async ({
  page,
  controlPlane,
  service,
  expectedErrors,
}) => {
  await service.put("api", buildPerUserRule(1));
  await page.goto(`#/services/${service.name}/rules/api`);
  await getField(page, "Rate").fill("5");
  await saveDraft(page);
  await waitForText(page, "Applied on 1 of 1 agent");
  await getField(page, "Rate").fill("6");

  expectedErrors.push(/net::ERR_/);
  await controlPlane.stop();
  await waitForText(page, "Disconnected from the control plane");
  await waitForText(page, "Offline");
  await auditAccessibility(page);
  expect(await service.countAdmitted("alice", 9)).toBe(5);

  await controlPlane.restart();
  await page.getByText("Offline").waitFor({ state: "detached" });
  expect(await service.read("api")).toBe(buildPerUserRule(5));
  await saveDraft(page);
  await expect.poll(() => service.getLimit("bob")).toBe("6");
  await getLink(page, "Changes").click();
  await expect.poll(() => page.getByRole("row", { name: "Changed api" }).count()).toBe(2);
});
