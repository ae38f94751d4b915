import { expect, test } from "vitest";
import { parseClaims, parsePairs } from "./parseRequest";

test("parsePairs accepts either separator, whitespace and CRLF", () => {
  expect(parsePairs("Headers", " cookie: a=b; c=d\r\n\ntenant = acme\nempty:")).toEqual({
    cookie: "a=b; c=d",
    tenant: "acme",
    empty: "",
  });
});

test("parse errors identify the invalid input", () => {
  expect(() => parsePairs("Headers", "no colon")).toThrow('"no colon"');
  expect(() => parsePairs("Headers", "a: 1\na: 2")).toThrow("twice");
  expect(() => parseClaims("{sub: alice}")).toThrow("JSON object");
});
