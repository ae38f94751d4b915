import { useEffect, useEffectEvent, useRef, useState } from "react";
import uPlot from "uplot";
import "uplot/dist/uPlot.min.css";
import { formatTimeOfDay } from "../lib/format";
import { useTheme } from "../lib/theme";
import { Swatch } from "../ui/layout";
import { buildPlotData, buildPlotOptions, type Mark, type Series } from "./plot";

interface Props {
  label: string;
  /** Unix seconds, evenly spaced. */
  times: number[];
  series: Series[];
  format: (value: number) => string;
  marks?: Mark[];
  height?: number;
  /** The minimum upper bound of the y axis, which prevents noise from being magnified. */
  minYMax?: number;
}

/** A live chart. Its legend shows the latest values, or those under the cursor. */
export function TimeChart({ label, times, series, format, marks = [], height = 130, minYMax = 1 }: Props) {
  const container = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot>(null);
  const [cursor, setCursor] = useState<number | null>(null);
  const theme = useTheme();
  const seriesKey = series.map((s) => s.label).join("\n");

  const getCurrentMarks = useEffectEvent(() => marks);
  const createPlot = useEffectEvent((element: HTMLElement) => {
    const options = buildPlotOptions(element, {
      series,
      format,
      height,
      minYMax,
      marks: () => getCurrentMarks(),
      onCursor: setCursor,
    });
    return new uPlot(options, buildPlotData(times, series), element);
  });
  useEffect(() => {
    const element = container.current;
    if (!element) return;
    const instance = (plot.current = createPlot(element));
    const resize = new ResizeObserver(() => instance.setSize({ width: element.clientWidth, height }));
    resize.observe(element);
    return () => {
      resize.disconnect();
      instance.destroy();
    };
  }, [seriesKey, theme, height]);
  useEffect(() => plot.current?.setData(buildPlotData(times, series)), [times, series]);

  const index = cursor ?? getLatestIndex(series);
  const time = cursor === null ? undefined : times[cursor];
  const markerTolerance = ((times.at(-1) ?? 0) - (times[0] ?? 0)) / 80;
  return (
    <figure className="chart" aria-label={label}>
      <div className="plot" style={{ height }}>
        <div ref={container} aria-hidden="true" />
        {time !== undefined && (
          <span className="readout">
            {[
              formatTimeOfDay(time),
              ...marks
                .filter((m) => Math.abs(m.time - time) <= markerTolerance)
                .slice(0, 3)
                .map((m) => m.label),
            ].join(" · ")}
          </span>
        )}
      </div>
      <ul className="legend">
        {series.map((s) => {
          const value = s.values[index];
          return (
            <li key={s.label}>
              <Swatch color={s.color} dashed={s.style === "dashed"} />
              {s.label} <strong>{value == null ? "–" : format(value)}</strong>
            </li>
          );
        })}
      </ul>
    </figure>
  );
}

/** Returns the last index, or the previous one if the last point has no reports yet. */
function getLatestIndex(series: Series[]): number {
  const last = (series[0]?.values.length ?? 0) - 1;
  return series.some((s) => s.values[last] != null) ? last : last - 1;
}
