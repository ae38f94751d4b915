import type { Service } from "../api/client";
import { getTrafficRatio } from "../api/metrics";
import type { Tone } from "../ui/layout";
import { formatPercent, formatQuantity } from "./format";

export interface ServiceWarning {
  tone: Exclude<Tone, "good">;
  /** A word or two, for a badge. */
  label: string;
  detail: string;
  /** The service tab that shows the details. */
  tab?: string;
}

export const severityByTone: Record<Tone, number> = { bad: 4, warn: 3, info: 2, plain: 1, good: 0 };

/** Returns the warnings for service, most severe first. Quota refusals are expected and produce no warning. */
export function getServiceWarnings(service: Service): ServiceWarning[] {
  const { traffic, invalid, stale, silent, trouble, effective_mode: mode, mode_warning: modeWarning } = service;
  const shadowBreakers = service.shadow_breakers ?? [];
  const breakers = service.open_breakers.filter((rule) => !shadowBreakers.includes(rule));
  const shedRatio = getTrafficRatio(traffic, "shed") - getTrafficRatio(traffic, "shed_by_breaker");
  const warnings: (ServiceWarning | false)[] = [
    breakers.length > 0 && {
      tone: "bad",
      label: "Breaker open",
      detail: `The breaker of ${breakers.join(", ")} is open, so its requests do not reach the handler.`,
    },
    shedRatio > 0 && {
      tone: "bad",
      label: "Shedding",
      detail: `Shedding ${formatPercent(shedRatio)} of requests. ${service.shed_why ?? ""}`,
    },
    service.shedding_origin === true &&
      traffic.shed + traffic.fallback === 0 && {
        tone: "warn",
        label: "Bottleneck",
        detail: "It sheds nothing itself, but its overload affects its callers.",
      },
    traffic.fallback > 0 && {
      tone: "warn",
      label: "Fallback",
      detail: `Serving a fallback to ${formatPercent(getTrafficRatio(traffic, "fallback"))} of requests.`,
    },
    modeWarning !== undefined && {
      tone: "warn",
      label: mode === "enforce" ? "Partly enforced" : "Not enforced",
      detail: modeWarning,
      tab: "agents",
    },
    shadowBreakers.length > 0 && {
      tone: "warn",
      label: "Breaker open in shadow",
      detail: `The breaker of ${shadowBreakers.join(", ")} is open in shadow mode, so its requests still reach the handler.`,
    },
    invalid > 0 && {
      tone: "warn",
      label: `${invalid} invalid`,
      detail: `${formatQuantity(invalid, "value")} in etcd cannot be used as written.`,
      tab: "rules",
    },
    stale > 0 && {
      tone: "warn",
      label: `${stale} stale`,
      detail: `${formatQuantity(stale, "agent")} did not apply the newest change.`,
      tab: "agents",
    },
    silent > 0 && {
      tone: "warn",
      label: `${silent} silent`,
      detail: `${formatQuantity(silent, "agent")} stopped reporting.`,
      tab: "agents",
    },
    trouble !== undefined && {
      tone: "warn",
      label: "Problem",
      detail: `An agent reports: ${trouble}`,
      tab: "agents",
    },
    mode === "off" && {
      tone: "warn",
      label: "Off",
      detail: "Switched off: nothing is refused or shed.",
      tab: "settings",
    },
    mode === "shadow" && {
      tone: "info",
      label: "Shadow",
      detail: "In shadow mode: requests are counted, and nothing is refused or shed.",
      tab: "settings",
    },
    service.name !== "_all" &&
      service.agents + silent === 0 && {
        tone: "plain",
        label: "No agents",
        detail: "No agent reports, so these rules may not be in effect anywhere.",
      },
  ];
  return warnings.filter((warning) => warning !== false);
}

export const getServiceHealth = (service: Service): { tone: Tone; label: string } =>
  getServiceWarnings(service)[0] ?? { tone: "good", label: "Healthy" };
