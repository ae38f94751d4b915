import { useEffect } from "react";
import type { Entry, Schemas } from "../api/client";
import { refetchStored, useNow } from "../api/live";
import { formatDateTime, formatEnumValue } from "../lib/format";

export type Layer = Schemas["Layer"];

export const isGrant = (layer: Layer) => "grant" in layer.fields;

/** Returns the layer that sets the key's limit, or else a grant that is in effect. */
export function getTopLayer({ layers = [] }: Entry): Layer | undefined {
  const inEffect = layers.filter((layer) => layer.state === "in_effect");
  return inEffect.find((layer) => !isGrant(layer)) ?? inEffect[0];
}

/** Describes the layers of entry besides the top one: its successor, the grants and the scheduled ones. */
export function describeOtherLayers(entry: Entry): string[] {
  const topLayer = getTopLayer(entry);
  const others = entry.layers?.filter((layer) => layer !== topLayer) ?? [];
  const nextLayer = topLayer?.expires && others.find((layer) => layer.state === "superseded" && !isGrant(layer));
  return [
    ...(nextLayer ? [`then ${formatLayerSummary(nextLayer)}`] : []),
    ...others.filter((layer) => layer.state === "in_effect").map((layer) => `plus ${formatLayerSummary(layer)}`),
    ...others.flatMap((layer) =>
      layer.state === "scheduled" && layer.starts
        ? [`${formatLayerSummary(layer)} from ${formatDateTime(layer.starts)}`]
        : [],
    ),
  ];
}

export function formatLayerSummary({ fields }: Layer): string {
  if (fields.exempt === true) return "Exempt";
  if (fields.rate === 0) return "Blocked";
  return Object.entries(fields)
    .map(([field, value]) => `${formatEnumValue(field)} ${String(value)}`)
    .join(", ");
}

/** Refetches when one of layers starts or expires, which changes its state without a change event. */
export function useLayerStateRefetch(layers: Layer[]) {
  const now = useNow();
  const isOutdated = layers.some(({ state, starts, expires }) => {
    const nextChange = state === "scheduled" ? starts : expires;
    return state !== "expired" && state !== "invalid" && nextChange !== undefined && Date.parse(nextChange) <= now;
  });
  useEffect(() => {
    if (isOutdated) refetchStored();
  }, [isOutdated, now]);
}
