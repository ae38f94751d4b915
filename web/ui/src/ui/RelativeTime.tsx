import { useNow } from "../api/live";
import { formatDateTime, formatRelativeTime } from "../lib/format";

export function RelativeTime({ at }: { at: string }) {
  const now = useNow();
  return (
    <time className="nowrap" dateTime={at} title={formatDateTime(at)}>
      {formatRelativeTime(Date.parse(at), now)}
    </time>
  );
}

/** Shows a time with its UTC offset, above its distance from now. */
export function AbsoluteTime({ at }: { at: string }) {
  return (
    <>
      <span className="nowrap" title={formatDateTime(at, "UTC")}>
        {formatDateTime(at)}
      </span>
      <small>
        <RelativeTime at={at} />
      </small>
    </>
  );
}
