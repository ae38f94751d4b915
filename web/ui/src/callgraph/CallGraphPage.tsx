import { allServices } from "../api/client";
import { useCallGraph } from "../api/fleet";
import { useLive } from "../api/live";
import { formatNumber, formatQuantity } from "../lib/format";
import { buildServiceHref, useParam } from "../lib/route";
import { Checkbox, Select } from "../ui/controls";
import { Badge, Card, EmptyState, Page } from "../ui/layout";
import { QueryResult } from "../ui/QueryResult";
import { NodeName, Origins } from "./Origins";
import { buildCallTrees, selectShedding, type GraphEdge, type TreeNode } from "./tree";

export function CallGraphPage() {
  const [service, setService] = useParam("service");
  const [filter, setFilter] = useParam("only");
  const query = useCallGraph(service || undefined);
  const names = useLive().event?.services.flatMap(({ name }) => (name === allServices ? [] : [name])) ?? [];
  const controls = (
    <>
      <Checkbox label="Only shedding" checked={filter !== ""} onChange={(on) => setFilter(on ? "shedding" : "")} />
      <Select
        aria-label="Connected to"
        value={service}
        onChange={setService}
        options={[["", "Every service"], ...names.map((name) => [name, name] as const)]}
      />
    </>
  );
  return (
    <Page title="Call graph" hint="Which service calls which, and where shedding begins.">
      <QueryResult query={query}>
        {(graph) => {
          const trees = buildCallTrees(filter ? selectShedding(graph) : graph);
          return (
            <>
              <Origins graph={graph} />
              <Card title="Calls" hint="Each service is listed under its callers." actions={controls}>
                {trees.length > 0 ? (
                  <CallTrees trees={trees} />
                ) : filter ? (
                  <EmptyState title="No service is overloaded" hint="Clear Only shedding to see every call." />
                ) : (
                  <EmptyState
                    title="No agent reports a call"
                    hint="A call shows here if the caller makes it through Agent.Dependency, or if it propagates to a service that lists it in trusted_callers."
                  />
                )}
              </Card>
            </>
          );
        }}
      </QueryResult>
    </Page>
  );
}

const roleStyles = {
  origin: { tone: "bad", label: "Shedding begins here" },
  passes_on: { tone: "warn", label: "Passes it on" },
  none: { tone: "plain", label: "" },
} as const;

function CallTrees({ trees }: { trees: TreeNode[] }) {
  return (
    <ul className="call-tree">
      {trees.map(({ node, edge, children, isRepeated }) => {
        const { tone, label } = roleStyles[node.role];
        return (
          <li key={`${node.name} ${edge?.service ?? ""}`}>
            {edge && <Calls edge={edge} />}
            <div className={`call-node ${tone}`} role="group" aria-label={node.name}>
              <div className="row">
                <NodeName node={node} />
                {label && <Badge tone={tone}>{label}</Badge>}
                <small className="muted">
                  {node.agents > 0
                    ? `${formatNumber(node.requests)} requests/s · ${formatNumber(node.shed)} shed/s · ${formatQuantity(node.agents, "agent")}`
                    : "No reports"}
                </small>
              </div>
              {node.why && <p>{node.why}</p>}
              {isRepeated && <small className="muted">Its calls are listed at its other entry.</small>}
            </div>
            {children.length > 0 && <CallTrees trees={children} />}
          </li>
        );
      })}
    </ul>
  );
}

function Calls({ edge: { caller, service, calls, rejected, withheld } }: { edge: GraphEdge }) {
  const text = `${formatNumber(calls)} calls/s from ${caller}`;
  return (
    <p className="call-edge muted">
      {service ? <a href={buildServiceHref(service)}>{text}</a> : text}
      {rejected > 0 && <span className="bad toned"> · {formatNumber(rejected)} rejected</span>}
      {withheld > 0 && <span className="bad toned"> · {formatNumber(withheld)} not sent</span>}
    </p>
  );
}
