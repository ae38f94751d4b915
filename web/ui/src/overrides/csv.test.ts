import { expect, test } from "vitest";
import { toCSV } from "./csv";

test("toCSV escapes quotes and spreadsheet formulas", () => {
  expect(toCSV([["=1+1", " @x", "-2", "+3", 'a "b",\nc', "a=b"]])).toBe(
    `"'=1+1","' @x","'-2","'+3","a ""b"",\nc","a=b"\r\n`,
  );
});
