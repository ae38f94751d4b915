import { allServices, type Schemas } from "../api/client";
import { formatAgentShare } from "../lib/format";
import { buildServiceHref } from "../lib/route";
import { Badge, Card } from "../ui/layout";

type Name = keyof Schemas["Settings"];

const labels: Record<Name, string> = {
  mode: "Mode",
  trusted_proxies: "Trusted proxies",
  trusted_callers: "Trusted callers",
  client_ip_header: "Client IP header",
  jwks_url: "JWKS URL",
  jwt_issuer: "JWT issuer",
  jwt_audience: "JWT audiences",
  watch_keys: "Watched keys",
};

/** Health paths are set only in an agent's own configuration. */
const allLabels = { ...labels, health_paths: "Health paths" };

const formatSetting = (value: string | string[] | undefined) =>
  Array.isArray(value) ? value.join(", ") || "None" : value;

/** Returns what an empty field of the service inherits from All services or takes from its agents, or undefined. */
export function getInheritedValue(detail: Schemas["ServiceDetail"] | undefined, name: Name) {
  const value = detail?.name === allServices ? undefined : formatSetting(detail?.settings.shared[name]);
  if (value) return `${value} (from All services)`;
  const local = detail?.settings.agents.find((setting) => setting.name === name && name !== "mode");
  return local && `${local.value} (from ${local.source})`;
}

/** Lists the settings that the service's agents apply, and the source of each. */
export function EffectiveSettings({ detail }: { detail: Schemas["ServiceDetail"] }) {
  const { own, shared, effective, agents } = detail.settings;
  const describeSource = (name: Name) => {
    if (formatSetting(own[name]) !== formatSetting(effective[name])) return "From All services";
    const replaced = formatSetting(shared[name]);
    return replaced ? `Set here, in place of ${replaced} from All services` : "Set here";
  };
  return (
    <Card title="Settings in effect">
      <ul className="list">
        {(Object.keys(allLabels) as (keyof typeof allLabels)[]).map((name) => {
          const localValues = agents.filter((setting) => setting.name === name);
          const isSaved = name !== "health_paths" && effective[name] !== undefined;
          if (!isSaved && localValues.length === 0) return null;
          return (
            <li key={name} className="stack tight">
              <h3>{allLabels[name]}</h3>
              {isSaved && (
                <div>
                  <code>{formatSetting(effective[name])}</code>
                  <p className="muted">{describeSource(name)}</p>
                </div>
              )}
              {localValues.map((setting) => (
                <LocalValue
                  key={`${setting.source} ${setting.effect} ${setting.value}`}
                  setting={setting}
                  agentCount={detail.agents}
                  isSaved={isSaved}
                />
              ))}
            </li>
          );
        })}
        <li className="muted">
          A value here replaces that of <a href={buildServiceHref(allServices, "settings")}>All services</a>, but the
          least restrictive mode applies. An agent adds the trusted proxies and callers of its own configuration, and
          uses its own value for any other setting that neither sets.
        </li>
      </ul>
    </Card>
  );
}

interface LocalValueProps {
  setting: Schemas["AgentSetting"];
  agentCount: number;
  /** The service or All services also has a value for the setting. */
  isSaved: boolean;
}

/** Shows a value from some agents' own flags or Config, and the effect that they report for it. */
function LocalValue({ setting, agentCount, isSaved }: LocalValueProps) {
  const { value, source, effect, agents, agent_ids: ids } = setting;
  const status =
    effect === "replaced" ? (
      <Badge tone="plain">Not in effect</Badge>
    ) : (
      isSaved &&
      (effect === "added" ? <Badge tone="info">Also in effect</Badge> : <Badge tone="warn">Takes precedence</Badge>)
    );
  return (
    <div>
      <code>{value}</code> {status}
      <p className="muted">
        From <span className="nowrap">{source}</span> on {formatAgentShare(agents, agentCount)}
        {agents < agentCount && `: ${ids.join(", ")}${agents > ids.length ? ", …" : ""}`}
      </p>
    </div>
  );
}
