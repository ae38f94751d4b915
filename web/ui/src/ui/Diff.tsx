import { structuredPatch } from "diff";
import { Fragment, useMemo } from "react";

const ensureTrailingNewline = (text: string) => (text === "" || text.endsWith("\n") ? text : `${text}\n`);

/** The lines that differ between two texts, with some context. */
export function Diff({ before, after }: { before: string; after: string }) {
  const patch = useMemo(
    () =>
      structuredPatch("", "", ensureTrailingNewline(before), ensureTrailingNewline(after), "", "", {
        context: 6,
        stripTrailingCr: true,
        timeout: 1000,
      }),
    [before, after],
  );
  if (!patch) return <p className="muted">The two versions differ too much to compare line by line.</p>;
  if (patch.hunks.length === 0) return <p className="muted">No line differs.</p>;
  return (
    <div className="diff">
      {patch.hunks.map((hunk) => (
        <Fragment key={hunk.oldStart}>
          {hunk.newStart > 1 && <div className="gap">⋯ line {hunk.newStart}</div>}
          {hunk.lines.map((line, i) => {
            const Line = line.startsWith("+") ? "ins" : line.startsWith("-") ? "del" : "div";
            return <Line key={i}>{line.slice(1)}</Line>;
          })}
        </Fragment>
      ))}
    </div>
  );
}
