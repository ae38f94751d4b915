import { expect, test } from "vitest";
import { formatControllerState, formatDateTime, formatNumber, formatPercent, formatRelativeTime } from "./format";

test("values near 0 and 100% are not rounded to 0 or 100%", () => {
  expect([0, 0.0002, 0.034, 0.5, 0.999, 1].map(formatPercent)).toEqual(["0%", "<0.1%", "3.4%", "50%", ">99%", "100%"]);
  expect([0, 0.001, 0.25, 2.54, 1234.5, 123_456].map(formatNumber)).toEqual([
    "0",
    "<0.01",
    "0.25",
    "2.5",
    "1,235",
    "123K",
  ]);
});

test("formatRelativeTime selects the unit and direction", () => {
  const seconds = [0, -45, 2, 3599, -7200, 604_800];
  expect(seconds.map((s) => formatRelativeTime(s * 1000, 0))).toEqual([
    "just now",
    "45 s ago",
    "in 2 s",
    "in 1 h",
    "2 h ago",
    "in 7 days",
  ]);
});

test("a healthy overload controller is not labeled open", () => {
  expect(["open", "limiting"].map(formatControllerState)).toEqual(["Not limiting", "Limiting"]);
});

test.for([
  ["2030-01-08T08:00:00Z", "UTC", "8 Jan 2030, 08:00 UTC"],
  ["2030-01-08T23:00:05Z", "Asia/Kolkata", "9 Jan 2030, 04:30:05 UTC+5:30"],
  // The same local time occurs twice at the end of daylight saving time.
  ["2030-11-03T05:30:00Z", "America/New_York", "3 Nov 2030, 01:30 UTC-4"],
  ["2030-11-03T06:30:00Z", "America/New_York", "3 Nov 2030, 01:30 UTC-5"],
] as const)("%s in %s has its UTC offset", ([time, timeZone, expected]) => {
  expect(formatDateTime(time, timeZone)).toBe(expected);
});
