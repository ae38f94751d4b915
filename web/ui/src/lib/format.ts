const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const oneDecimal = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });

/** Formats n as an integer. Counts that the server interpolates over time can be fractional. */
export const formatCount = (n: number) => Math.round(n).toLocaleString("en");

/** Formats n with about three significant digits. A positive n is never rounded to 0. */
export function formatNumber(n: number): string {
  if (n >= 10_000) return compact.format(n);
  if (n >= 10) return formatCount(n);
  if (n >= 1) return oneDecimal.format(n);
  return n > 0 && n < 0.01 ? "<0.01" : String(Number(n.toFixed(2)));
}

export function formatPercent(ratio: number): string {
  if (ratio > 0 && ratio < 0.001) return "<0.1%";
  if (ratio < 1 && ratio >= 0.995) return ">99%";
  return `${ratio < 0.1 ? oneDecimal.format(ratio * 100) : Math.round(ratio * 100)}%`;
}

export const formatMilliseconds = (ms: number) =>
  ms >= 1000 ? `${threeDigits.format(ms / 1000)} s` : `${formatNumber(ms)} ms`;

export const formatQuantity = (n: number, noun: string) => `${formatCount(n)} ${noun}${Math.round(n) === 1 ? "" : "s"}`;

export const formatAgentShare = (count: number, agentCount: number) =>
  `${formatCount(count)} of ${formatQuantity(agentCount, "agent")}`;

export function formatBytes(bytes: number): string {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const exponent = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  return `${formatNumber(bytes / 1024 ** exponent)} ${units[exponent] ?? ""}`;
}

/** Formats an API enum value, such as half_open, for display. */
export const formatEnumValue = (value: string) => value.replaceAll("_", " ");

export const capitalize = (text: string) => text.charAt(0).toUpperCase() + text.slice(1);

/** Formats a Unix time in seconds as the local time of day. */
export const formatTimeOfDay = (seconds: number) => new Date(seconds * 1000).toLocaleTimeString("en-GB");

const dateTimeOptions = {
  day: "numeric",
  month: "short",
  year: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  second: "2-digit",
  timeZoneName: "shortOffset",
} as const;

/** Formats an RFC 3339 time with its UTC offset, such as 8 Jan 2030, 09:00 UTC+1. The default zone is the browser's. */
export const formatDateTime = (time: string, timeZone?: string) =>
  new Date(time)
    .toLocaleString("en-GB", { ...dateTimeOptions, timeZone })
    .replace(/(?<=\d\d:\d\d):00/, "")
    .replace(/GMT(\+0$)?/, "UTC");

/** Formats timestamp relative to now. Both are Unix times in milliseconds. */
export function formatRelativeTime(timestamp: number, now: number): string {
  const seconds = Math.round(Math.abs(timestamp - now) / 1000);
  if (seconds < 3 && timestamp <= now + 1000) return "just now";
  let duration = formatQuantity(Math.round(seconds / 86_400), "day");
  if (seconds < 60) duration = `${seconds} s`;
  else if (seconds < 3570) duration = `${Math.round(seconds / 60)} min`;
  else if (seconds < 172_800) duration = `${Math.round(seconds / 3600)} h`;
  return timestamp > now ? `in ${duration}` : `${duration} ago`;
}

/** Formats an overload controller's state. The API's "open" means healthy, the opposite of an open breaker. */
export const formatControllerState = (state: string) =>
  state === "open" ? "Not limiting" : capitalize(formatEnumValue(state));

/** Quotes text as one word of a POSIX shell command, unless it needs no quotes. */
export const quoteShellWord = (text: string) =>
  /^[\w.:/@-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
