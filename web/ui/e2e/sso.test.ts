import { hash } from "node:crypto";
import type { Page } from "playwright-core";
import { expect } from "vitest";
import {
  auditAccessibility,
  getButton,
  getField,
  getLink,
  logOut,
  saveDraft,
  waitForText,
  test as base,
} from "./browser";
import { buildPerUserRule, startControlPlane, startProvider, type ControlPlane } from "./programs";

const test = base.extend<{ controlPlane: ControlPlane }>({
  controlPlane: [
    async ({}, use) => {
      const provider = await startProvider();
      const controlPlane = await startControlPlane([
        ...provider.flags,
        "--oidc-group=sre=admin",
        "--oidc-group=shop-team=editor:shop,cart",
        "--oidc-group=staff=viewer",
      ]);
      await use(controlPlane);
      await controlPlane.stop();
      await provider.stop();
    },
    { scope: "file" },
  ],
});

/** The provider is on 127.0.0.1. With the console on localhost, the redirects are cross-site, as in production. */
const getConsoleURL = (controlPlane: ControlPlane) => `${controlPlane.origin.replace("127.0.0.1", "localhost")}/`;

async function visitProvider(page: Page, groups: string, decision = "Allow") {
  await getButton(page, "Log in with single sign-on").click();
  await getField(page, "Email").fill("user@example.com");
  await getField(page, "Groups").fill(groups);
  await getButton(page, decision).click();
}

test("single sign-on returns to the requested page, with each group's role for its services", async ({
  anonymousPage: page,
  controlPlane,
  expectedErrors,
}) => {
  for (const service of ["shop", "bank"]) {
    await controlPlane.etcdctl("put", `/limiter_rules/${service}/api`, buildPerUserRule(1));
  }
  const ruleURL = `${getConsoleURL(controlPlane)}#/services/shop/rules/api`;
  await page.goto(ruleURL);
  await getField(page, "Token").waitFor();
  await auditAccessibility(page);
  await visitProvider(page, "staff shop-team");
  await getField(page, "Rate").fill("4");
  expect(page.url()).toBe(ruleURL);
  expect(await page.locator(".identity > *").allTextContents()).toEqual([
    "user@example.com",
    "viewer role",
    "editor role for shop, cart",
  ]);
  await saveDraft(page);
  await getLink(page, "History").first().click();
  await page.getByRole("row", { name: /Changed api.*user@example\.com/ }).waitFor();

  await page.goto(`${getConsoleURL(controlPlane)}#/services/bank/rules`);
  await page.reload();
  await getLink(page, "api").waitFor();
  expect(await getLink(page, "New rule").count()).toBe(0);
  expect(await getLink(page, "Tokens").count()).toBe(0);

  await logOut(page, expectedErrors);
  await visitProvider(page, "sre");
  await getLink(page, "Tokens").waitFor();
});

test("a refusal by the provider, and a user without a role, are explained", async ({
  anonymousPage: page,
  controlPlane,
  expectedErrors,
}) => {
  await page.goto(getConsoleURL(controlPlane));
  await visitProvider(page, "sre", "Deny");
  await waitForText(page, "The identity provider refused the login: access_denied");

  expectedErrors.push(/403.*\/session/);
  await visitProvider(page, "sales");
  await waitForText(page, `user@example.com has no role: --oidc-group maps none of the user's groups ["sales"]`);
  expect(page.url()).toBe(getConsoleURL(controlPlane));
  await auditAccessibility(page);
});

test("an expired login attempt and an expired session are explained", async ({
  anonymousPage: page,
  controlPlane,
  expectedErrors,
}) => {
  expectedErrors.push(/status of 401/);
  await page.goto(getConsoleURL(controlPlane));
  await getButton(page, "Log in with single sign-on").click();
  await getField(page, "Email").waitFor();
  // The browser discards the attempt's cookie after 15 minutes.
  await page.context().clearCookies();
  await getButton(page, "Allow").click();
  await waitForText(page, "over 15 minutes ago: log in again");

  await visitProvider(page, "sre");
  await getLink(page, "Tokens").click();
  const [cookie] = await page.context().cookies();
  const sessionKey = `/limiter_access/sessions/${hash("sha256", cookie?.value ?? "")}`;
  const stored = await controlPlane.etcdctl("get", "--print-value-only", sessionKey);
  await controlPlane.etcdctl(
    "put",
    sessionKey,
    stored.replace(/"expires":"[^"]+"/, '"expires":"2020-01-02T03:04:00Z"'),
  );
  await waitForText(page, "The session has ended, because it expired at 2020-01-02 03:04 UTC: log in again.");
  await auditAccessibility(page);
  await visitProvider(page, "sre");
  await getButton(page, "New token").waitFor();
});
