import type { Schemas } from "../api/client";
import { outcomes } from "../api/metrics";
import { getChangeAuthor, formatChangeSummary } from "../lib/changes";
import { capitalize, formatEnumValue } from "../lib/format";
import type { Mark, Series } from "./plot";

/** These reasons use their outcome's base color; other reasons use shades of it. */
const primaryReasons = new Set(["", "quota", "overload"]);

/** A stacked series for each outcome and reason, and a line for the rejections in shadow mode. */
export function buildDecisionSeries({ decisions, times }: Schemas["Series"]): Series[] {
  const stacked = outcomes.flatMap((outcome) =>
    decisions
      .filter((d) => d.outcome === outcome && !d.shadow)
      .sort(
        (a, b) =>
          Number(primaryReasons.has(b.reason)) - Number(primaryReasons.has(a.reason)) ||
          a.reason.localeCompare(b.reason),
      )
      .map<Series>((d, i) => ({
        label: d.reason ? `${capitalize(outcome)}: ${formatEnumValue(d.reason)}` : capitalize(outcome),
        color: `color-mix(in srgb, var(--${outcome}), var(--text) ${Math.min(i * 32, 90)}%)`,
        style: "stacked",
        values: d.values,
      })),
  );
  const shadows = decisions.filter((d) => d.shadow && d.outcome !== "delayed");
  if (shadows.length === 0) return stacked;
  const values = times.map((_, i) =>
    shadows.every((d) => d.values[i] == null) ? null : shadows.reduce((sum, d) => sum + (d.values[i] ?? 0), 0),
  );
  return [...stacked, { label: "Shadow would reject", color: "var(--text)", style: "dashed", values }];
}

export function buildChangeMarks(changes: Schemas["Change"][]): Mark[] {
  return changes.map((change) => ({
    time: Date.parse(change.at) / 1000,
    label: `${formatChangeSummary(change)} (${getChangeAuthor(change)})`,
  }));
}
