import { formatDateTime } from "../lib/format";
import { SelectField, TextField } from "../ui/controls";

const atTime = "at";

const durations = [
  ["15m", "15 minutes"],
  ["1h", "1 hour"],
  ["6h", "6 hours"],
  ["24h", "1 day"],
  ["168h", "1 week"],
] as const;

/** starts and expires are values of datetime-local inputs. An empty duration never expires. */
export interface Schedule {
  starts: string;
  duration: string;
  expires: string;
}

const toRFC3339 = (localTime: string) => (localTime ? new Date(localTime).toISOString() : undefined);

/** Returns the fields of the request that adds a layer with schedule. */
export const encodeSchedule = ({ starts, duration, expires }: Schedule) => ({
  starts: toRFC3339(starts),
  ...(duration === atTime ? { expires: toRFC3339(expires) } : { for: duration || undefined }),
});

/** The hint gives the resulting instant, because a change of daylight saving time skips or repeats a local time. */
function describeLocalTime(localTime: string): string {
  const time = toRFC3339(localTime);
  if (!time) return `In the time zone ${Intl.DateTimeFormat().resolvedOptions().timeZone}.`;
  return [...new Set([formatDateTime(time), formatDateTime(time, "UTC")])].join(", which is ");
}

interface Props {
  value: Schedule;
  onChange: (value: Schedule) => void;
  /** The effect of an override that never expires. */
  permanentHint: string;
}

export function ScheduleFields({ value, onChange, permanentHint }: Props) {
  const renderTimeField = (field: "starts" | "expires", label: string) => (
    <TextField
      label={label}
      type="datetime-local"
      max="9999-12-30T00:00"
      required={field === "expires"}
      hint={
        describeLocalTime(value[field]) + (field === "starts" && !value.starts ? " Leave it empty to start now." : "")
      }
      value={value[field]}
      onChange={(time) => onChange({ ...value, [field]: time })}
    />
  );
  return (
    <div className="fields schedule">
      {renderTimeField("starts", "Starts")}
      <SelectField
        label="Expires"
        hint={value.duration ? "The previous limit applies again after the expiry." : permanentHint}
        options={[
          ...durations.map(
            ([option, label]) => [option, value.starts ? `${label} after the start` : `In ${label}`] as const,
          ),
          [atTime, "At a given time"],
          ["", "Never"],
        ]}
        value={value.duration}
        onChange={(duration) => onChange({ ...value, duration })}
      />
      {value.duration === atTime && renderTimeField("expires", "Expiry time")}
    </div>
  );
}
