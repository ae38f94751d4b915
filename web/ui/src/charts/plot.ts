import type uPlot from "uplot";
import { formatTimeOfDay } from "../lib/format";

export interface Series {
  label: string;
  /** A CSS colour, which may use the theme's variables. */
  color: string;
  /** Stacked series come first. */
  style: "stacked" | "area" | "line" | "dashed";
  /** null means that there was no report. It is drawn as a gap, not as zero. */
  values: (number | null)[];
}

export interface Mark {
  time: number;
  label: string;
}

export function buildPlotData(times: number[], series: Series[]): uPlot.AlignedData {
  const totals = times.map(() => 0);
  const stackValue = (value: number | null, i: number) =>
    value === null ? null : (totals[i] = (totals[i] ?? 0) + value);
  return [times, ...series.map((s) => (s.style === "stacked" ? s.values.map(stackValue) : s.values))];
}

interface PlotConfig {
  series: Series[];
  format: (value: number) => string;
  height: number;
  minYMax: number;
  marks: () => Mark[];
  onCursor: (index: number | null) => void;
}

export function buildPlotOptions(
  container: HTMLElement,
  { series, format, height, minYMax, marks, onCursor }: PlotConfig,
): uPlot.Options {
  // A canvas cannot use CSS variables, so the host element resolves them.
  const resolveColor = (color: string, opacity = 100) => {
    container.style.color = `color-mix(in srgb, ${color} ${opacity}%, transparent)`;
    return getComputedStyle(container).color;
  };
  const axis = {
    stroke: resolveColor("var(--muted)"),
    font: '11px "IBM Plex Sans", sans-serif',
    ticks: { show: false },
  };
  const markColor = resolveColor("var(--muted)");
  return {
    width: container.clientWidth,
    height,
    padding: [10, 22, 0, 0],
    legend: { show: false },
    cursor: { y: false, points: { show: false }, drag: { x: false, y: false }, sync: { key: "time" } },
    scales: { y: { range: (_plot, _min, max) => [0, Math.max(max * 1.08, minYMax)] } },
    axes: [
      {
        ...axis,
        size: 24,
        space: 84,
        grid: { show: false },
        values: (_plot, ticks, _axis, _space, step) => ticks.map((t) => formatTimeOfDay(t).slice(0, step < 60 ? 8 : 5)),
      },
      {
        ...axis,
        size: 52,
        space: 32,
        grid: { stroke: resolveColor("var(--line)"), width: 1 },
        values: (_plot, ticks) => ticks.map(format),
      },
    ],
    series: [
      {},
      ...series.map((s) => ({
        stroke: resolveColor(s.color),
        // A stacked series has no outline, which would show even where it is zero.
        width: s.style === "stacked" ? 0 : 1.5,
        dash: s.style === "dashed" ? [5 * devicePixelRatio, 4 * devicePixelRatio] : undefined,
        fill:
          s.style === "stacked"
            ? resolveColor(s.color, 80)
            : s.style === "area"
              ? resolveColor(s.color, 14)
              : undefined,
        points: { show: false },
      })),
    ],
    bands: series.flatMap((s, i) =>
      s.style === "stacked" && i > 0 ? [{ series: [i + 1, i] as [number, number] }] : [],
    ),
    hooks: {
      setCursor: [(plot) => onCursor(plot.cursor.idx ?? null)],
      draw: [(plot) => drawMarks(plot, marks(), markColor)],
    },
  };
}

function drawMarks(plot: uPlot, marks: Mark[], color: string) {
  const { ctx, bbox } = plot;
  const size = 4 * devicePixelRatio;
  ctx.save();
  ctx.fillStyle = color;
  for (const second of new Set(marks.map((mark) => Math.floor(mark.time)))) {
    const x = Math.round(Math.min(plot.valToPos(second, "x", true), bbox.left + bbox.width));
    if (x < bbox.left) continue;
    ctx.fillRect(x, bbox.top, devicePixelRatio, bbox.height);
    ctx.beginPath();
    ctx.moveTo(x - size, bbox.top - 1.5 * size);
    ctx.lineTo(x + size + devicePixelRatio, bbox.top - 1.5 * size);
    ctx.lineTo(x + devicePixelRatio / 2, bbox.top);
    ctx.fill();
  }
  ctx.restore();
}
