import type { Schemas } from "../api/client";
import { capitalize } from "../lib/format";
import type { Options } from "./controls";
import { Badge } from "./layout";

export const modes: Options<Schemas["Mode"]> = [
  ["enforce", "Enforce"],
  ["shadow", "Shadow"],
  ["off", "Off"],
];

export function ModeBadge({ mode }: { mode: string }) {
  return <Badge tone={mode === "enforce" ? "good" : mode === "shadow" ? "info" : "plain"}>{capitalize(mode)}</Badge>;
}

/** Shows the mode in effect for a rule, which is the service's if that enforces less than the rule's own. */
export function RuleModeBadge({ mode, serviceMode = "enforce" }: { mode: string; serviceMode?: Schemas["Mode"] }) {
  if (serviceMode === "enforce" || serviceMode === mode || mode === "off") return <ModeBadge mode={mode} />;
  return (
    <span title={`The rule's own mode is ${mode}.`}>
      <Badge tone="warn">In effect: {serviceMode}</Badge>
    </span>
  );
}
