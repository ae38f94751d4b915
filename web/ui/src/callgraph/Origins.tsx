import { Fragment, type ReactNode } from "react";
import type { Schemas } from "../api/client";
import { useCallGraph } from "../api/fleet";
import { buildHref, buildServiceHref } from "../lib/route";
import { Notice } from "../ui/layout";
import type { GraphNode } from "./tree";

const maxNamedServices = 5;
const maxListedOrigins = 5;

/** A node without agents has no page. */
export function NodeName({ node }: { node: GraphNode }) {
  return <strong>{node.agents > 0 ? <a href={buildServiceHref(node.name)}>{node.name}</a> : node.name}</strong>;
}

/** Names each origin of shedding, and the services that pass it on. */
export function Origins({ graph, actions }: { graph: Schemas["CallGraph"]; actions?: ReactNode }) {
  const origins = graph.nodes.filter(({ role }) => role === "origin").sort((a, b) => b.shed - a.shed);
  if (origins.length === 0) return null;
  return (
    <Notice tone="warn" actions={actions}>
      <ul aria-label="Origins of shedding">
        {origins.slice(0, maxListedOrigins).map((origin) => {
          const affected = graph.nodes.filter((node) => node.origins?.includes(origin.name));
          return (
            <li key={origin.name}>
              Shedding begins at <NodeName node={origin} />. {origin.why}
              {affected.slice(0, maxNamedServices).map((node, i) => (
                <Fragment key={node.name}>
                  {i === 0 ? " Passed on by " : ", "}
                  <NodeName node={node} />
                </Fragment>
              ))}
              {affected.length > maxNamedServices && ` and ${affected.length - maxNamedServices} more`}
              {affected.length > 0 && "."}
            </li>
          );
        })}
        {origins.length > maxListedOrigins && <li>It also begins at {origins.length - maxListedOrigins} more.</li>}
      </ul>
    </Notice>
  );
}

/** Names the origins of the shedding that is passed on: by or from service, or anywhere if it is undefined. */
export function OriginsNotice({ service }: { service?: string }) {
  const { data, error } = useCallGraph(service);
  if (!data || error) return null;
  const relevantOrigins = new Set(
    data.nodes.flatMap(({ name, origins = [] }) =>
      origins.filter((origin) => service === undefined || service === name || service === origin),
    ),
  );
  const nodes = data.nodes.filter(({ name, role }) => role !== "origin" || relevantOrigins.has(name));
  const link = (
    <a className="button small" href={buildHref(["call-graph"], { service })}>
      Open the call graph
    </a>
  );
  return <Origins graph={{ ...data, nodes }} actions={link} />;
}
