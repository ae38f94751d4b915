import { keepPreviousData, useIsFetching, useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { api, apiURL, unwrapResponse, type Schemas } from "../../api/client";
import { useDocuments } from "../../api/entries";
import { createRefetcher } from "../../api/live";
import { useCanOverride } from "../../api/session";
import { capitalize } from "../../lib/format";
import { buildRuleHref } from "../../lib/names";
import { useParam } from "../../lib/route";
import { KeyDialog, type KeyTask } from "../../overrides/KeyDialog";
import { KeyOverrides, RemoveLayerDialog, useKeyOverrides, type LayerRow } from "../../overrides/KeyOverrides";
import { Button, TextField } from "../../ui/controls";
import { Card, EmptyState, Notice } from "../../ui/layout";
import { QueryResult } from "../../ui/QueryResult";
import { AbsoluteTime } from "../../ui/RelativeTime";
import { Table } from "../../ui/Table";

type KeyUsage = Schemas["Usage"];

const listedKeyCount = 50;
const exportedKeyCount = 1000;
// A bucket refills continuously, so its amounts have many decimals. A cost budget may be far below 1.
const amountFormat = new Intl.NumberFormat("en", {
  maximumFractionDigits: 2,
  maximumSignificantDigits: 4,
  roundingPriority: "morePrecision",
});

const refetchUsage = createRefetcher("usage");

/** Returns a function that closes a dialog and repeats the look-ups, which its action may have changed. */
const createCloseHandler = (setDialog: (value: undefined) => void) => () => {
  setDialog(undefined);
  refetchUsage();
};

export function Usage({ service }: { service: string }) {
  // The key may be a credential, so it is omitted from the URL.
  const [key, setKey] = useState("");
  const isBusy = useIsFetching({ queryKey: ["usage", "key", service, key] }) > 0;
  return (
    <>
      <Card title="Usage of a key" hint="Every rule that can have the key, across the fleet">
        <LookUpForm
          label="Key"
          placeholder="user:alice"
          submitLabel="Look up"
          isBusy={isBusy}
          onSubmit={(value) => (value === key ? refetchUsage() : setKey(value))}
        />
        {key && <KeyUsageTable key={key} service={service} lookUpKey={key} />}
      </Card>
      {key && <KeyOverridesCard key={key} service={service} lookUpKey={key} />}
      <HeaviestKeys service={service} />
    </>
  );
}

interface KeyProps {
  service: string;
  lookUpKey: string;
}

/** A look-up queries every agent, so it is repeated only on request and when the key's overrides change. */
function KeyUsageTable({ service, lookUpKey: key }: KeyProps) {
  const overrides = useKeyOverrides(service, key);
  const overrideVersions = overrides.data?.items.flatMap(({ stored }) =>
    stored.map((entry) => [entry.revision, entry.layers?.map((layer) => layer.state)]),
  );
  const query = useQuery({
    queryKey: ["usage", "key", service, key, overrideVersions],
    queryFn: () =>
      unwrapResponse(api.GET("/services/{service}/usage", { params: { path: { service }, query: { key } } })),
    enabled: !overrides.isPending,
    placeholderData: keepPreviousData,
    gcTime: 0,
  });
  const [task, setTask] = useState<KeyTask>();
  return (
    <>
      <QueryResult query={query}>
        {({ items }) =>
          items.length === 0 ? (
            <EmptyState
              title="No rule counts a rate for such a key"
              hint="Write the whole key, as in user:alice for the template user:{jwt.sub}."
            />
          ) : (
            <UsageTable service={service} items={items} firstColumn="Rule" onAction={setTask} />
          )
        }
      </QueryResult>
      {task && <KeyDialog service={service} task={task} onClose={createCloseHandler(setTask)} />}
    </>
  );
}

function KeyOverridesCard({ service, lookUpKey: key }: KeyProps) {
  const query = useKeyOverrides(service, key);
  const canOverride = useCanOverride()(service);
  const [task, setTask] = useState<KeyTask>();
  const [removing, setRemoving] = useState<LayerRow>();
  const items = query.data?.items ?? [];
  const [firstItem] = items;
  if (query.data && !firstItem) return null;
  return (
    <Card
      title="Overrides and grants"
      hint="In each rule, the first override that has started and not expired applies. Grants are added to it."
      actions={
        canOverride &&
        firstItem && (
          <Button
            icon="plus"
            onClick={() => setTask({ action: "limit", rule: firstItem.rule, key: firstItem.key, alternatives: items })}
          >
            Add or schedule
          </Button>
        )
      }
    >
      <QueryResult query={query}>
        {() => <KeyOverrides service={service} items={items} onRemove={setRemoving} />}
      </QueryResult>
      {task && <KeyDialog service={service} task={task} onClose={createCloseHandler(setTask)} />}
      {removing && <RemoveLayerDialog service={service} row={removing} onClose={createCloseHandler(setRemoving)} />}
    </Card>
  );
}

function HeaviestKeys({ service }: { service: string }) {
  const [name, setName] = useParam("rule");
  const keyedRules = useDocuments(service).data?.items.flatMap((entry) => entry.rules?.filter((r) => r.key) ?? []);
  const query = useQuery({
    queryKey: ["usage", "heaviest-keys", service, name],
    queryFn: () =>
      unwrapResponse(
        api.GET("/services/{service}/heaviest-keys", {
          params: { path: { service }, query: { name, limit: listedKeyCount } },
        }),
      ) as Promise<Schemas["UsagePage"]>, // The other type of the response is that of format=csv.
    enabled: name !== "",
    gcTime: 0,
  });
  const [task, setTask] = useState<KeyTask>();
  const exportQuery = new URLSearchParams({ name, limit: String(exportedKeyCount), format: "csv" });
  const exportHref = `${apiURL}/services/${encodeURIComponent(service)}/heaviest-keys?${exportQuery.toString()}`;
  return (
    <Card
      title="Heaviest keys"
      hint={`In the current day, week or month. The list has ${listedKeyCount} keys, and the export up to ${amountFormat.format(exportedKeyCount)}.`}
      actions={
        Boolean(query.data?.items.length) && (
          <a className="button" href={exportHref} download>
            Export CSV
          </a>
        )
      }
    >
      <LookUpForm
        label="Rule"
        initialValue={name}
        suggestions={keyedRules?.map((rule) => rule.name) ?? []}
        submitLabel="List keys"
        isBusy={query.isFetching}
        onSubmit={(value) => (value === name ? void query.refetch() : setName(value))}
      />
      {name && (
        <QueryResult query={query}>
          {({ items, warning }) => (
            <>
              {warning && <Notice tone="warn">{capitalize(warning)}.</Notice>}
              {items.length > 0 && <UsageTable service={service} items={items} firstColumn="Key" onAction={setTask} />}
              {items.length === 0 && !warning && (
                <EmptyState title="No key has used this rule" hint="Keys show here after their first request." />
              )}
            </>
          )}
        </QueryResult>
      )}
      {task && <KeyDialog service={service} task={task} onClose={createCloseHandler(setTask)} />}
    </Card>
  );
}

interface LookUpFormProps {
  label: string;
  placeholder?: string;
  initialValue?: string;
  suggestions?: string[];
  submitLabel: string;
  isBusy: boolean;
  onSubmit: (value: string) => void;
}

function LookUpForm({ initialValue = "", submitLabel, isBusy, onSubmit, ...field }: LookUpFormProps) {
  const [value, setValue] = useState(initialValue);
  return (
    <form
      className="look-up"
      onSubmit={(event) => {
        event.preventDefault();
        onSubmit(value.trim());
      }}
    >
      <TextField mono required value={value} onChange={setValue} {...field} />
      <Button type="submit" kind="primary" disabled={isBusy}>
        {submitLabel}
      </Button>
    </form>
  );
}

const renderAmount = (amount: number | null) =>
  amount === null ? <span className="muted">Unknown</span> : amountFormat.format(amount);

function renderLimit({ exempt, limit, granted }: KeyUsage) {
  return (
    <>
      {exempt ? "Unlimited" : renderAmount(limit)}
      {granted && <small>{amountFormat.format(granted)} granted</small>}
    </>
  );
}

interface UsageTableProps {
  service: string;
  items: KeyUsage[];
  firstColumn: "Rule" | "Key";
  onAction: (task: KeyTask) => void;
}

function UsageTable({ service, items, firstColumn, onAction }: UsageTableProps) {
  const canOverride = useCanOverride()(service);
  const renderName = ({ rule, key, when, note }: KeyUsage) => (
    <>
      {firstColumn === "Rule" ? <a href={buildRuleHref(service, rule)}>{rule}</a> : <code>{key}</code>}
      {when && <small>when {when}</small>}
      {note && <small>{capitalize(note)}</small>}
    </>
  );
  const renderActions = ({ rule, key }: KeyUsage) => (
    <Button
      small
      kind="quiet"
      aria-label={`Grant to ${key} on ${rule}`}
      onClick={() => onAction({ action: "grant", rule, key })}
    >
      Grant
    </Button>
  );
  return (
    <Table
      label={`Usage by ${firstColumn.toLowerCase()}`}
      rows={items}
      rowKey={({ rule, key }) => `${rule}\n${key}`}
      columns={[
        { label: firstColumn, cell: renderName },
        { label: "Period", cell: (usage) => usage.period },
        { label: "Used", kind: "number", cell: (usage) => renderAmount(usage.used) },
        { label: "Limit", kind: "number", cell: renderLimit },
        {
          label: "Remaining",
          kind: "number",
          cell: (usage) => (usage.exempt ? "Unlimited" : renderAmount(usage.remaining)),
        },
        {
          label: "Reset",
          cell: (usage) => (usage.reset_at ? <AbsoluteTime at={usage.reset_at} /> : renderAmount(null)),
        },
        canOverride && { label: "Actions", kind: "actions", cell: renderActions },
      ]}
    />
  );
}
