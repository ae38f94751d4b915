import type { Schemas } from "../api/client";
import { outcomes, getTrafficRatio, getTotalCount } from "../api/metrics";
import { formatNumber, capitalize, formatPercent } from "../lib/format";
import { Stat } from "./layout";

/** Shows the request rate and the percentage of each outcome. */
export function TrafficStats({ traffic }: { traffic: Schemas["Traffic"] }) {
  const total = getTotalCount(traffic);
  return (
    <dl className="stats">
      <Stat label="Requests" value={formatNumber(total)} unit="/s" />
      {outcomes.map((outcome) => (
        <Stat
          key={outcome}
          label={capitalize(outcome)}
          color={`var(--${outcome})`}
          value={total > 0 ? formatPercent(getTrafficRatio(traffic, outcome)) : "–"}
        />
      ))}
    </dl>
  );
}
