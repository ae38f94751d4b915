import { expect, test } from "vitest";
import { buildHref, parseRoute } from "./route";

test.each(["user:a/b", "50% ?#&=+", "..", "支付", "<b>"])("%j round-trips through a URL", (text) => {
  const { path, params } = parseRoute(new URL(buildHref(["overrides", text], { q: text }), "http://localhost").hash);
  expect([path, params.get("q")]).toEqual([["overrides", text], text]);
});

test("a bare percent sign is not an error", () => {
  expect(parseRoute("#/services/50%").path).toEqual(["services", "50%"]);
});
