// Prints the figures in docs/console.md. Each includes Playwright's own delay.
import { expect } from "vitest";
import { getButton, getLink, test } from "./browser";
import { buildPerUserRule } from "./programs";

const runCount = 9;

async function measureMedian(
  step: (run: number) => Promise<unknown>,
  prepare?: () => Promise<unknown>,
): Promise<string> {
  const times = [];
  for (let run = 0; run < runCount; run++) {
    await prepare?.();
    const start = performance.now();
    await step(run);
    times.push(performance.now() - start);
  }
  return `${times.sort((a, b) => a - b)[runCount >> 1]?.toFixed(0) ?? ""} ms`;
}

test.for([1000, 100_000])(
  "the overrides page with %i rows",
  { timeout: 600_000 },
  async (rows, { page, controlPlane, annotate }) => {
    const service = `rows-${rows}`;
    const formatKey = (i: number) => `user:${String(i).padStart(6, "0")}`;
    await controlPlane.etcdctl("put", `/limiter_rules/${service}/api`, buildPerUserRule(1));
    await page.goto("about:blank");
    for (let first = 0; first < rows; first += 100) {
      const items = Array.from({ length: 100 }, (_, i) => ({
        name: "api",
        key: formatKey(first + i),
        text: "rate: 5\nnote: imported\n",
        revision: 0,
      }));
      const { error } = await controlPlane.api.POST("/services/{service}/overrides", {
        params: { path: { service } },
        body: { items },
      });
      expect(error).toBeUndefined();
    }

    const waitForRow = (text: string) =>
      page.waitForFunction((expected) => document.querySelector("tbody")?.textContent.includes(expected), text);
    const resetPage = async () => {
      await page.goto("about:blank");
      await page.goto(`/#/services/${service}/rules`);
      await getLink(page, "api").waitFor();
    };
    const open = await measureMedian(async () => {
      await getLink(page, "Overrides").dispatchEvent("click");
      await waitForRow(formatKey(49));
    }, resetPage);
    const next = await measureMedian(async (run) => {
      await getButton(page, "Next").dispatchEvent("click");
      await waitForRow(formatKey(50 * (run + 1)));
    });
    const search = await measureMedian(async (run) => {
      await page.getByRole("searchbox").fill(formatKey(rows - 1 - run));
      await waitForRow(formatKey(rows - 1 - run));
    });
    const outside = await measureMedian(async (run) => {
      await controlPlane.etcdctl(
        "put",
        `/limiter_rules/${service}/api/${formatKey(rows - runCount)}`,
        `rate: ${700 + run}`,
      );
      await waitForRow(`rate ${700 + run}`);
    });
    await annotate(`${rows} rows: open ${open}, next page ${next}, search ${search}, etcdctl put to screen ${outside}`);
  },
);
