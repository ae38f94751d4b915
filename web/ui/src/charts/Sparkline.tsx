import { useQuery } from "@tanstack/react-query";
import { fetchSeries } from "../api/metrics";
import { buildDecisionSeries } from "./decisions";
import { buildPlotData } from "./plot";

/** A service's recent traffic, stacked by outcome. */
export function Sparkline({ service }: { service: string }) {
  const { data } = useQuery({
    queryKey: ["sparkline", service],
    queryFn: () => fetchSeries(service, { window: 300 }),

    refetchInterval: 3000,
  });
  const series = data ? buildDecisionSeries(data).filter((s) => s.style === "stacked") : [];
  const [times, ...stacks] = buildPlotData(data?.times ?? [], series);
  const tops = stacks.map((stack) => Array.from(stack, (value) => value ?? 0));
  const peak = Math.max(1, ...(tops.at(-1) ?? []));
  const buildPolygonPoints = (top: number[] = []) =>
    `0,1 ${top.map((value, x) => `${x},${1 - value / peak}`).join(" ")} ${top.length - 1},1`;
  return (
    <svg
      className="sparkline"
      viewBox={`0 0 ${Math.max(times.length - 1, 1)} 1`}
      preserveAspectRatio="none"
      aria-hidden="true"
    >
      {series
        .map((s, i) => <polygon key={s.label} points={buildPolygonPoints(tops[i])} style={{ fill: s.color }} />)
        .reverse()}
    </svg>
  );
}
