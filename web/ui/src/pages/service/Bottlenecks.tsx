import type { Schemas } from "../../api/client";
import { useBottlenecks } from "../../api/fleet";
import {
  formatAgentShare,
  formatControllerState,
  formatMilliseconds,
  formatNumber,
  formatPercent,
  formatQuantity,
} from "../../lib/format";
import { buildRuleHref } from "../../lib/names";
import { buildServiceHref, useParam } from "../../lib/route";
import { Badge, Card, EmptyState, Stat } from "../../ui/layout";
import { Meter } from "../../ui/Meter";
import { QueryResult } from "../../ui/QueryResult";
import { maxRowLimit, RowLimitToggle, useRowLimit } from "../../ui/RowLimit";
import { Table } from "../../ui/Table";

type Bottleneck = Schemas["Bottleneck"];

function LimitState({ limit }: { limit: Schemas["RouteLimit"] }) {
  return (
    <>
      <Badge tone={limit.state === "probing" ? "info" : limit.state === "stalled" ? "bad" : "warn"}>
        {formatControllerState(limit.state)}
      </Badge>
      {limit.signal === "downstream" && <small>Its calls are rejected</small>}
    </>
  );
}

/** Lists the routes that have a concurrency limit on any agent, while there are any. */
export function Bottlenecks({ service }: { service: string }) {
  const { data, error } = useBottlenecks(service, { limit: 1 });
  const rowLimit = useRowLimit("routes");
  if (!data?.items.length || error) return null;
  return (
    <Card
      title="Limited routes"
      hint="Each agent finds its own limit. Open a route to compare them."
      actions={<RowLimitToggle noun="route" list="routes" total={data.items.length} />}
    >
      <Table
        label="Limited routes"
        kind="ranking"
        rows={data.items.slice(0, rowLimit)}
        rowKey={({ rule, route }) => `${rule ?? ""} ${route}`}
        columns={[
          {
            label: "Route",
            cell: ({ rule, route }) => (
              <>
                <a className="mono" href={buildServiceHref(service, "route", { route })}>
                  {route}
                </a>
                {rule && <small>Rule {rule}</small>}
              </>
            ),
          },
          { label: "State", cell: (b) => <LimitState limit={b} /> },
          {
            label: "Limited on",
            cell: (b) => (
              <div className="row">
                <span className="nowrap">{formatAgentShare(b.agents, data.agents)}</span>
                {b.outliers > 0 && <Badge tone="warn">{formatQuantity(b.outliers, "outlier")}</Badge>}
              </div>
            ),
          },
          { label: "Total limit", kind: "number", cell: (b) => formatNumber(b.limit) },
          { label: "In flight", kind: "number", cell: (b) => formatNumber(b.in_flight) },
          { label: "Baseline", kind: "number", cell: (b) => formatMilliseconds(b.baseline_ms) },
          { label: "Successes/s", kind: "number", cell: (b) => formatNumber(b.throughput) },
        ]}
      />
    </Card>
  );
}

/** Compares the limits of the route in the URL across the agents. */
export function RoutePage({ service }: { service: string }) {
  const [route] = useParam("route");
  const query = useBottlenecks(service, { route, limit: maxRowLimit });
  return (
    <QueryResult query={query}>
      {({ agents, items }) =>
        items.length === 0 ? (
          <div className="card">
            <EmptyState
              title={`No agent limits ${route || "a route"}`}
              hint="A route has a limit only while it is overloaded. This page shows it again if that happens."
              actions={
                <a className="button" href={buildServiceHref(service)}>
                  Back to Live
                </a>
              }
            />
          </div>
        ) : (
          items.map((b) => (
            <RouteLimits key={`${b.rule ?? ""} ${b.route}`} service={service} bottleneck={b} agentCount={agents} />
          ))
        )
      }
    </QueryResult>
  );
}

function RouteLimits({
  service,
  bottleneck,
  agentCount,
}: {
  service: string;
  bottleneck: Bottleneck;
  agentCount: number;
}) {
  const { rule, route, replicas } = bottleneck;
  const maxShare = Math.max(...replicas.map(({ share }) => share)) || 1;
  const hint = (
    <>
      Limited on {formatAgentShare(bottleneck.agents, agentCount)}
      {rule && (
        <>
          , by the rule <a href={buildRuleHref(service, rule)}>{rule}</a>
        </>
      )}
      . A limit counts requests in flight. A baseline is the latency without queueing. Outliers are first.
    </>
  );
  return (
    <Card title={route} hint={hint}>
      <div className="stack">
        <dl className="stats">
          <Stat label="Total limit" value={formatNumber(bottleneck.limit)} />
          <Stat label="In flight" value={formatNumber(bottleneck.in_flight)} />
          <Stat label="Median baseline" value={formatMilliseconds(bottleneck.baseline_ms)} />
          <Stat label="Successes" value={formatNumber(bottleneck.throughput)} unit="/s" />
          <Stat label="Outliers" value={formatNumber(bottleneck.outliers)} />
        </dl>
        <Table
          label={`Limits of ${route}`}
          rows={replicas}
          rowKey={({ agent }) => agent}
          columns={[
            {
              label: "Agent",
              sortBy: (r) => r.agent,
              cell: (r) => (
                <>
                  <strong>{r.agent}</strong>
                  {r.outlier && <p className="warn toned">{r.outlier}</p>}
                </>
              ),
            },
            { label: "State", cell: (r) => <LimitState limit={r} />, sortBy: (r) => r.state },
            {
              label: "Share of the limit",
              cell: (r) => <Meter ratio={r.share / maxShare} color="var(--delayed)" text={formatPercent(r.share)} />,
            },
            { label: "Limit", kind: "number", cell: (r) => formatNumber(r.limit), sortBy: (r) => r.limit },
            { label: "In flight", kind: "number", cell: (r) => formatNumber(r.in_flight), sortBy: (r) => r.in_flight },
            {
              label: "Baseline",
              kind: "number",
              cell: (r) => formatMilliseconds(r.baseline_ms),
              sortBy: (r) => r.baseline_ms,
            },
            {
              label: "Successes/s",
              kind: "number",
              cell: (r) => formatNumber(r.throughput),
              sortBy: (r) => r.throughput,
            },
          ]}
        />
      </div>
    </Card>
  );
}
