import { allServices, type Entry } from "../../api/client";
import { useDocuments } from "../../api/entries";
import { getTotalCount, getRejectedCount, useRuleMetrics, useService } from "../../api/metrics";
import { useCanEdit } from "../../api/session";
import { formatNumber, formatQuantity } from "../../lib/format";
import { useDebouncedValue } from "../../lib/hooks";
import { buildDocumentHref, buildServiceHref } from "../../lib/route";
import { Search } from "../../ui/controls";
import { Icon } from "../../ui/Icon";
import { Badge, EmptyState } from "../../ui/layout";
import { QueryResult } from "../../ui/QueryResult";
import { RuleModeBadge } from "../../ui/ModeBadge";
import { Pager, useCursor, useFilter } from "../../ui/Pager";
import { Table } from "../../ui/Table";
import { ServiceProblems } from "./ServiceProblems";

/** One document may hold thousands of rules. */
const maxRows = 300;

/** A row for each rule, and one for a document that has never had a valid version. */
function buildRows(entries: Entry[], search: string) {
  const searchText = search.trim().toLowerCase();
  return entries.flatMap((entry) => {
    const all = entry.rules?.length ? entry.rules : [undefined];
    const matches = all.filter((rule) => rule && `${rule.name} ${rule.description}`.toLowerCase().includes(searchText));
    return (matches.length > 0 ? matches : all).map((rule) => ({ entry, rule, name: rule?.name ?? entry.name }));
  });
}
type Row = ReturnType<typeof buildRows>[number];

export function Rules({ service }: { service: string }) {
  const [search, setSearch] = useFilter("q");
  const query = useDocuments(service, { q: useDebouncedValue(search.trim()) || undefined, cursor: useCursor() });
  const sharedCount = useDocuments(allServices, { limit: 1 }).data?.total ?? 0;
  const metrics = useRuleMetrics(service, { window: 300, limit: 200 }).data?.items;
  const serviceMode = useService(service).data?.effective_mode;
  const createLink = useCanEdit()(service) && (
    <a className="button primary" href={buildServiceHref(service, "new")}>
      <Icon name="plus" /> New rule
    </a>
  );
  const rows = buildRows(query.data?.items ?? [], search);
  const totals = new Map(metrics?.map((item) => [item.rule, item.totals]));
  const createMetricColumn = (label: string, getCount: typeof getTotalCount) => {
    const getRowCount = (row: Row) => {
      const traffic = totals.get(row.name);
      return traffic ? getCount(traffic) : -1;
    };
    return (
      service !== allServices && {
        label,
        kind: "number" as const,
        sortBy: getRowCount,
        cell: (row: Row) => (getRowCount(row) < 0 ? "–" : formatNumber(getRowCount(row))),
      }
    );
  };
  return (
    <>
      <ServiceProblems service={service} />
      <div className="row spread">
        <Search label="Search rules" value={search} onChange={setSearch} />
        {createLink}
      </div>
      <QueryResult query={query}>
        {({ items, next, total }) => (
          <>
            <div className="card">
              {total === 0 ? (
                <EmptyState
                  title="No rules yet"
                  hint="Overload control is active without rules. Add a rule to set a quota."
                />
              ) : items.length === 0 ? (
                <EmptyState title="No rule matches" hint="The search looks in each document's name and text." />
              ) : (
                <Table
                  label="Rules"
                  rows={rows.slice(0, maxRows)}
                  rowKey={(row) => `${row.entry.name}/${row.name}`}
                  columns={[
                    { label: "Rule", cell: (row) => <RuleCell {...row} />, sortBy: (row) => row.name },
                    {
                      label: "Mode",
                      sortBy: (row) => row.rule?.mode ?? "",
                      cell: ({ entry, rule }) => (
                        <div className="row">
                          {rule && <RuleModeBadge mode={rule.mode} serviceMode={serviceMode} />}
                          {!entry.valid && <Badge tone="bad">Invalid</Badge>}
                        </div>
                      ),
                    },
                    createMetricColumn("Hits, 5 min", getTotalCount),
                    createMetricColumn("Rejected", getRejectedCount),
                    createMetricColumn("In shadow", (traffic) => traffic.shadow),
                  ]}
                />
              )}
            </div>
            {rows.length > maxRows && (
              <p className="muted">
                Showing {maxRows} of this page's {formatQuantity(rows.length, "rule")}. Search to find the others.
              </p>
            )}
            <Pager next={next} />
          </>
        )}
      </QueryResult>
      {service !== allServices && sharedCount > 0 && (
        <p className="muted">
          Also in effect here:{" "}
          <a href={buildServiceHref(allServices)}>{formatQuantity(sharedCount, "document")} for all services</a>.
        </p>
      )}
    </>
  );
}

function RuleCell({ entry, rule, name }: Row) {
  return (
    <>
      <a href={buildDocumentHref(entry.service, entry.name, { rule: name === entry.name ? undefined : name })}>
        {name}
      </a>
      {name !== entry.name && <span className="muted"> in {entry.name}</span>}
      <small>
        {rule
          ? entry.valid
            ? rule.description
            : `The last valid version is in effect. ${rule.description}`
          : "Not in effect: it has no valid version."}
      </small>
    </>
  );
}
