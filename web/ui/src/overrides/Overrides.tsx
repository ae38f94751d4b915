import { keepPreviousData, useMutation, useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { api, unwrapResponse, type Entry, type Schemas } from "../api/client";
import { useDocuments } from "../api/entries";
import { useCanOverride } from "../api/session";
import { formatEnumValue, formatQuantity } from "../lib/format";
import { useDebouncedValue } from "../lib/hooks";
import { buildEntryHref } from "../lib/names";
import { Button, Checkbox, Search, Select } from "../ui/controls";
import { DeleteDialog } from "../ui/DeleteDialog";
import { Badge, EmptyState, Notice } from "../ui/layout";
import { ModeBadge } from "../ui/ModeBadge";
import { QueryResult } from "../ui/QueryResult";
import { Pager, useCursor, useFilter } from "../ui/Pager";
import { formatProblem } from "../ui/Problems";
import { Table } from "../ui/Table";
import { toCSV } from "./csv";
import { KeyDialog } from "./KeyDialog";
import { describeOtherLayers, formatLayerSummary, getTopLayer, useLayerStateRefetch } from "./layers";
import { LayerExpiry } from "./LayerViews";

interface Filter {
  name?: string;
  q?: string;
  invalid?: boolean;
}

const fetchPage = (
  service: string,
  query: Filter & { cursor?: string; limit: number; count?: boolean },
  signal?: AbortSignal,
) => unwrapResponse(api.GET("/services/{service}/overrides", { params: { path: { service }, query }, signal }));

/** The server searches and pages, so the cost of this page does not grow with the number of overrides. */
export function Overrides({ service }: { service: string }) {
  const [search, setSearch] = useFilter("q");
  const [rule, setRule] = useFilter("rule");
  const [invalid, setInvalid] = useFilter("invalid");
  const filter = {
    name: rule || undefined,
    q: useDebouncedValue(search.trim(), 120) || undefined,
    invalid: invalid ? true : undefined,
  };
  const cursor = useCursor();
  const query = useQuery({
    queryKey: ["stored", "overrides", service, filter, cursor],
    queryFn: ({ signal }) =>
      fetchPage(service, { ...filter, cursor, limit: 50, count: Object.values(filter).some(Boolean) }, signal),
    placeholderData: keepPreviousData,
  });
  const keyedRules =
    useDocuments(service).data?.items.flatMap((entry) => entry.rules?.filter((r) => r.key) ?? []) ?? [];
  const exportMutation = useMutation({ mutationFn: () => downloadCSV(service, filter) });
  const canOverride = useCanOverride()(service);
  const [adding, setAdding] = useState(false);

  return (
    <>
      <div className="row">
        <Search label="Search keys and notes" value={search} onChange={setSearch} />
        <Select
          aria-label="Filter by rule"
          value={rule}
          onChange={setRule}
          options={[["", "Every rule"], ...keyedRules.map((r) => [r.name, r.name] as const)]}
        />
        <Checkbox
          label="Only invalid"
          checked={Boolean(invalid)}
          onChange={(checked) => setInvalid(checked ? "1" : "")}
        />
        <span className="grow" />
        <Button
          disabled={exportMutation.isPending || !query.data?.items.length}
          onClick={() => exportMutation.mutate()}
        >
          {exportMutation.isPending ? "Exporting…" : "Export CSV"}
        </Button>
        {canOverride && (
          <Button kind="primary" icon="plus" onClick={() => setAdding(true)}>
            Add override
          </Button>
        )}
      </div>
      {exportMutation.error && <Notice tone="bad">{exportMutation.error.message}</Notice>}
      <QueryResult query={query}>
        {({ items, next, total, matches }) => (
          <>
            <div className="card">
              <Rows entries={items} rules={keyedRules} canOverride={canOverride} />
              {total === 0 && (
                <EmptyState
                  title="No overrides yet"
                  hint="An override gives one key its own limit, or blocks or exempts it, temporarily or permanently."
                />
              )}
              {total > 0 && items.length === 0 && (
                <EmptyState title="No override matches" hint="Change the search or the filters." />
              )}
            </div>
            <div className="row spread">
              <p className="muted">
                {total > 0 &&
                  `Showing ${items.length} of ${formatQuantity(matches ?? total, matches === undefined ? "override" : "matching override")}`}
              </p>
              <Pager next={next} />
            </div>
          </>
        )}
      </QueryResult>
      {adding && (
        <KeyDialog
          service={service}
          task={{ action: "limit", rule: rule || (keyedRules.length === 1 ? (keyedRules[0]?.name ?? "") : "") }}
          onClose={() => setAdding(false)}
        />
      )}
    </>
  );
}

function Rows({ entries, rules, canOverride }: { entries: Entry[]; rules: Schemas["Rule"][]; canOverride: boolean }) {
  useLayerStateRefetch(entries.flatMap((entry) => entry.layers ?? []));
  const [removing, setRemoving] = useState<{ entry: Entry; layer?: number }>();
  const getDisplayedLayer = (entry: Entry) => getTopLayer(entry) ?? entry.layers?.[0];
  const renderRule = ({ name }: Entry) => {
    const mode = rules.find((rule) => rule.name === name)?.mode ?? "enforce";
    return (
      <>
        {name} {mode !== "enforce" && <ModeBadge mode={mode} />}
      </>
    );
  };
  const renderActions = (entry: Entry) => {
    const topLayer = getTopLayer(entry);
    return (
      <>
        {topLayer?.expires && entry.valid && (
          <Button
            small
            kind="quiet"
            aria-label={`Expire ${entry.key} now`}
            onClick={() => setRemoving({ entry, layer: entry.layers?.indexOf(topLayer) })}
          >
            Expire now
          </Button>
        )}
        <a className="button quiet small" href={buildEntryHref(entry)} aria-label={`Edit ${entry.key}`}>
          Edit
        </a>
        <Button small kind="quiet" aria-label={`Delete ${entry.key}`} onClick={() => setRemoving({ entry })}>
          Delete
        </Button>
      </>
    );
  };
  return (
    <>
      {entries.length > 0 && (
        <Table
          label="Overrides"
          rows={entries}
          rowKey={(entry) => `${entry.name}/${entry.key}`}
          columns={[
            {
              label: "Key",
              cell: (entry) => (
                <a className="mono" href={buildEntryHref(entry)}>
                  {entry.key}
                </a>
              ),
            },
            { label: "Rule", cell: renderRule },
            { label: "Limit", cell: (entry) => <Limit entry={entry} /> },
            { label: "Expires", cell: (entry) => <LayerExpiry entry={entry} layer={getDisplayedLayer(entry)} /> },
            { label: "Note", cell: (entry) => getDisplayedLayer(entry)?.note },
            canOverride && { label: "Actions", kind: "actions", cell: renderActions },
          ]}
        />
      )}
      {removing && <DeleteDialog {...removing} onClose={() => setRemoving(undefined)} />}
    </>
  );
}

function Limit({ entry }: { entry: Entry }) {
  const topLayer = getTopLayer(entry);
  const otherLayers = describeOtherLayers(entry);
  const text = topLayer && formatLayerSummary(topLayer);
  const problem = entry.problems?.[0];
  return (
    <>
      {text === "Blocked" || text === "Exempt" ? (
        <Badge tone={text === "Blocked" ? "bad" : "info"}>{text}</Badge>
      ) : (
        text
      )}
      {!topLayer && entry.valid && <Badge tone="plain">{otherLayers.length > 0 ? "Scheduled" : "Expired"}</Badge>}{" "}
      {!entry.valid && <Badge tone="warn">Invalid</Badge>}
      {otherLayers.map((description, i) => (
        <small key={i}>{description}</small>
      ))}
      {problem && <small>{formatProblem(problem)}</small>}
    </>
  );
}

/** Saves every override that the filter matches, with a row for each layer. */
async function downloadCSV(service: string, filter: Filter) {
  // The byte order mark tells spreadsheets that the file is UTF-8.
  const parts = ["\ufeff", toCSV([["rule", "key", "limit", "expires", "note", "starts", "state", "problem"]])];
  let cursor: string | undefined;
  do {
    const page = await fetchPage(service, { ...filter, cursor, limit: 1000 });
    parts.push(toCSV(page.items.flatMap((entry) => buildExportRows(entry))));
    cursor = page.next;
  } while (cursor);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(parts, { type: "text/csv" }));
  link.download = `${service}-overrides.csv`;
  link.click();
  URL.revokeObjectURL(link.href);
}

/** The layers of an invalid entry are those of its last valid version, so the invalid text gets its own row. */
function buildExportRows(entry: Entry): string[][] {
  const { name, key, layers = [], problems = [] } = entry;
  const rows = layers.map((layer) => [
    name,
    key,
    formatLayerSummary(layer),
    layer.expires ?? "",
    layer.note ?? "",
    layer.starts ?? "",
    formatEnumValue(layer.state),
    "",
  ]);
  if (!entry.valid) rows.unshift([name, key, "Invalid", "", "", "", "invalid", problems.map(formatProblem).join("; ")]);
  return rows;
}
