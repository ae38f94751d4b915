import { useMutation, useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { allServices, api, unwrapResponse, type Entry, type Schemas } from "../api/client";
import { deleteEntry } from "../api/entries";
import { useCanOverride } from "../api/session";
import { buildEntryHref, buildRuleHref } from "../lib/names";
import { Button, TextField } from "../ui/controls";
import { Dialog } from "../ui/Dialog";
import { Diff } from "../ui/Diff";
import { EmptyState, Notice } from "../ui/layout";
import { formatProblem } from "../ui/Problems";
import { AbsoluteTime } from "../ui/RelativeTime";
import { Table } from "../ui/Table";
import { KeyChangeResult } from "./KeyStatus";
import { formatLayerSummary, isGrant, useLayerStateRefetch, type Layer } from "./layers";
import { LayerExpiry, LayerStateBadge } from "./LayerViews";

type RuleOverrides = Schemas["KeyOverrides"]["items"][number];

export interface LayerRow {
  rule: string;
  entry: Entry;
  layer: Layer;
  /** The index of layer in entry. */
  index: number;
}

const listLayerRows = (items: RuleOverrides[]): LayerRow[] =>
  items.flatMap(({ rule, stored }) =>
    stored.flatMap((entry) => entry.layers?.map((layer, index) => ({ rule, entry, layer, index })) ?? []),
  );

/** Returns the overrides of key in each rule that can have it. It follows changes, starts and expiries. */
export function useKeyOverrides(service: string, key: string) {
  const query = useQuery({
    queryKey: ["stored", "key-overrides", service, key],
    queryFn: () =>
      unwrapResponse(api.GET("/services/{service}/key-overrides", { params: { path: { service }, query: { key } } })),
    gcTime: 0,
  });
  useLayerStateRefetch(listLayerRows(query.data?.items ?? []).map((row) => row.layer));
  return query;
}

function getRemovalLabel(layer: Layer): string {
  if (isGrant(layer)) return "Remove grant";
  return layer.state === "scheduled" ? "Cancel override" : "Remove override";
}

interface KeyOverridesProps {
  service: string;
  items: RuleOverrides[];
  onRemove: (row: LayerRow) => void;
}

/** Lists every layer of a key's overrides, in order of precedence within each rule. */
export function KeyOverrides({ service, items, onRemove }: KeyOverridesProps) {
  const canOverride = useCanOverride();
  const rows = listLayerRows(items);
  const canRemove = ({ entry }: LayerRow) => entry.valid && canOverride(entry.service);
  const renderSummary = ({ entry, layer }: LayerRow) => (
    <>
      <a href={buildEntryHref(entry)}>{formatLayerSummary(layer)}</a>
      {entry.service === allServices && <small>For all services</small>}
      {layer.note && <small>{layer.note}</small>}
    </>
  );
  const renderActions = (row: LayerRow) =>
    canRemove(row) && (
      <Button
        small
        kind="quiet"
        aria-label={`${getRemovalLabel(row.layer)}: ${formatLayerSummary(row.layer)} on ${row.rule}`}
        onClick={() => onRemove(row)}
      >
        {getRemovalLabel(row.layer)}
      </Button>
    );
  return (
    <>
      {items.map((item) => (
        <OverrideNotices key={item.rule} service={service} item={item} />
      ))}
      {rows.length === 0 ? (
        <EmptyState
          title="No stored override or grant"
          hint="Those in effect and those that are scheduled show here."
        />
      ) : (
        <Table
          label="Overrides and grants"
          kind="log"
          rows={rows}
          // A layer has no ID. With the revision, a click that spans a change cannot reach another layer.
          rowKey={({ rule, entry, index }) => [rule, entry.service, entry.revision, index].join("\n")}
          columns={[
            { label: "Override", cell: renderSummary },
            { label: "Rule", cell: (row) => row.rule },
            { label: "State", cell: ({ layer }) => <LayerStateBadge state={layer.state} /> },
            { label: "Starts", cell: ({ layer }) => layer.starts && <AbsoluteTime at={layer.starts} /> },
            { label: "Expires", cell: ({ entry, layer }) => <LayerExpiry entry={entry} layer={layer} /> },
            rows.some(canRemove) && { label: "Actions", kind: "actions", cell: renderActions },
          ]}
        />
      )}
    </>
  );
}

function OverrideNotices({ service, item }: { service: string; item: RuleOverrides }) {
  return (
    <>
      {item.in_document && (
        <Notice tone="info">
          The text of the rule <a href={buildRuleHref(service, item.rule)}>{item.rule}</a> also has an override for this
          key. A stored override takes precedence in the fields that it sets.
        </Notice>
      )}
      {item.stored
        .filter((entry) => !entry.valid)
        .map((entry) => (
          <Notice key={entry.service} tone="warn">
            The <a href={buildEntryHref(entry)}>override on {item.rule}</a> is invalid
            {entry.last_valid && ", so its last valid version applies"}: {entry.problems?.map(formatProblem).join("; ")}
          </Notice>
        ))}
    </>
  );
}

/** Removes one layer, and then shows what is in effect for the key. */
export function RemoveLayerDialog({ service, row, onClose }: { service: string; row: LayerRow; onClose: () => void }) {
  const { rule, entry, layer, index } = row;
  const [reason, setReason] = useState("");
  const removal = useMutation({ mutationFn: () => deleteEntry(entry, { why: reason || undefined, layer: index }) });
  const title = `${entry.key} on ${rule}`;
  if (removal.data) {
    return (
      <Dialog title={title} onClose={onClose}>
        <KeyChangeResult
          id={{ service, rule, key: entry.key }}
          target={entry.service}
          revision={removal.data.revision}
        />
      </Dialog>
    );
  }
  return (
    <Dialog
      title={title}
      onClose={onClose}
      status={removal}
      action={{ label: getRemovalLabel(layer), danger: true, run: removal.mutate }}
    >
      <p>
        This layer is removed{entry.service === allServices && " for all services"}. The key keeps its other overrides
        and grants. You can restore it from History.
      </p>
      <Diff before={layer.text} after="" />
      <TextField label="Reason" hint="Optional. Recorded in the history." value={reason} onChange={setReason} />
    </Dialog>
  );
}
