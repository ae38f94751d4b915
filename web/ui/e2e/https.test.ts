import { setDefaultCACertificates } from "node:tls";
import type { BrowserContextOptions } from "playwright-core";
import { expect } from "vitest";
import { getField, logOut, lookUpKey, saveDraft, test as base, waitForText, waitForUsage } from "./browser";
import { buildMonthlyRule, createCertificate, startControlPlane, type ControlPlane } from "./programs";

const test = base.extend<{ controlPlane: ControlPlane; contextOptions: BrowserContextOptions }>({
  controlPlane: [
    async ({}, use) => {
      const certificate = await createCertificate();
      setDefaultCACertificates([certificate.pem]);
      const controlPlane = await startControlPlane(certificate.flags);
      await use(controlPlane);
      await controlPlane.stop();
    },
    { scope: "file" },
  ],
  // Only the browser skips verification. The API client and the agent verify the certificate.
  contextOptions: ({}, use) => use({ ignoreHTTPSErrors: true }),
});

test("over HTTPS, the printed link logs in with a secure cookie, and changes reach a reporting agent", async ({
  anonymousPage: page,
  controlPlane,
  service,
  expectedErrors,
}) => {
  expect(controlPlane.loginLink).toMatch(/^https:/);
  await page.goto(controlPlane.loginLink);
  await waitForText(page, service.name);
  expect(await page.context().cookies()).toMatchObject([{ secure: true, httpOnly: true, sameSite: "Strict" }]);

  await service.put("api", buildMonthlyRule(1, "local"));
  await page.goto(`#/services/${service.name}/rules/api`);
  await getField(page, "Rate").fill("4");
  await saveDraft(page);
  await waitForText(page, "Applied on 1 of 1 agent");
  await expect.poll(() => service.getLimit("bob")).toBe("4");
  expect(await service.countAdmitted("alice", 9)).toBe(4);

  await page.goto(`#/services/${service.name}/usage`);
  await lookUpKey(page, "user:alice");
  await waitForUsage(page, /api month 4 4 0/);

  await logOut(page, expectedErrors);
  await getField(page, "Token").waitFor();
  expect(await page.context().cookies()).toEqual([]);
});
