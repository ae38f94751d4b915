import type { Entry } from "../api/client";
import { capitalize, formatDateTime, formatEnumValue } from "../lib/format";
import { Badge } from "../ui/layout";
import { AbsoluteTime } from "../ui/RelativeTime";
import { formatLayerSummary, useLayerStateRefetch, type Layer } from "./layers";

const stateTones = {
  in_effect: "good",
  scheduled: "info",
  superseded: "plain",
  expired: "plain",
  invalid: "warn",
} as const;

export function LayerStateBadge({ state }: Pick<Layer, "state">) {
  return <Badge tone={stateTones[state]}>{capitalize(formatEnumValue(state))}</Badge>;
}

export function LayerExpiry({ entry, layer }: { entry: Entry; layer?: Layer }) {
  if (layer?.expires) return <AbsoluteTime at={layer.expires} />;
  return entry.leased ? "With its etcd lease" : layer && <span className="muted nowrap">Never</span>;
}

/** Lists the layers of a draft, for the editor. */
export function LayerListItems({ layers }: { layers: Layer[] }) {
  useLayerStateRefetch(layers);
  return layers.map((layer, i) => (
    <li key={i}>
      <strong>{formatLayerSummary(layer)}</strong>
      {layer.starts && ` from ${formatDateTime(layer.starts)}`}
      {layer.expires && ` until ${formatDateTime(layer.expires)}`} <LayerStateBadge state={layer.state} />
    </li>
  ));
}
