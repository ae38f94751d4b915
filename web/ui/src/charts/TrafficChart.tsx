import type { Schemas } from "../api/client";
import { formatNumber } from "../lib/format";
import { EmptyState } from "../ui/layout";
import { buildChangeMarks, buildDecisionSeries } from "./decisions";
import { TimeChart } from "./TimeChart";

export function TrafficChart({
  series,
  height,
  emptyHint,
}: {
  series: Schemas["Series"];
  height: number;
  emptyHint: string;
}) {
  const decisions = buildDecisionSeries(series);
  if (decisions.length === 0) return <EmptyState title="No requests in this time range" hint={emptyHint} />;
  return (
    <TimeChart
      label="Requests per second, by outcome and reason"
      times={series.times}
      series={decisions}
      marks={buildChangeMarks(series.changes)}
      format={formatNumber}
      height={height}
      minYMax={4}
    />
  );
}
