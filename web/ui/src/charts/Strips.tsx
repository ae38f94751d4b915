import { Fragment } from "react";
import { formatTimeOfDay } from "../lib/format";

export interface Strip {
  label: string;
  href: string;
  /** The accessible label of the strip. */
  summary: string;
  cells: { color?: string; title: string; span?: number }[];
}

/** Rows of coloured cells over a shared time axis. */
export function Strips({ strips, times }: { strips: Strip[]; times: number[] }) {
  return (
    <div className="strips">
      {strips.map(({ label, href, summary, cells }) => (
        <Fragment key={label}>
          <a href={href} title={label}>
            {label}
          </a>
          <div className="strip-cells" role="img" aria-label={summary}>
            {cells.map(({ color, title, span }, i) => (
              <span key={i} title={title} style={{ background: color, flexGrow: span }} />
            ))}
          </div>
        </Fragment>
      ))}
      <footer>
        <span>{formatTimeOfDay(times[0] ?? 0)}</span>
        <span>{formatTimeOfDay(times.at(-1) ?? 0)}</span>
      </footer>
    </div>
  );
}
