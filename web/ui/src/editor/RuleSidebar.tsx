import { useMutation } from "@tanstack/react-query";
import { allServices, getEntryQueryKey, queryClient, type Entry, type Schemas } from "../api/client";
import { saveEntry } from "../api/entries";
import { getTotalCount, useRuleMetrics, useSeries, useService } from "../api/metrics";
import { useCanEdit } from "../api/session";

import { TrafficChart } from "../charts/TrafficChart";
import { formatCount, formatDateTime, formatPercent, formatQuantity } from "../lib/format";
import { useSubmitGuard } from "../lib/hooks";
import { buildServiceHref } from "../lib/route";
import { Button } from "../ui/controls";
import { Card, Notice } from "../ui/layout";
import { RuleModeBadge } from "../ui/ModeBadge";
import { Source } from "./source";

export function RuleDescription({
  service,
  validation,
  index,
}: {
  service: string;
  validation?: Schemas["Verdict"];
  index: number;
}) {
  const serviceMode = useService(service).data?.effective_mode;
  const rule = validation?.valid ? validation.rules?.[index] : undefined;
  return (
    <Card title="Rule description" actions={rule && <RuleModeBadge mode={rule.mode} serviceMode={serviceMode} />}>
      <p className={rule ? "rule-description" : "muted"}>
        {rule?.description ?? (validation ? "The description appears when the rule is valid." : "Validating…")}
      </p>
    </Card>
  );
}

interface Props {
  saved: Entry;
  rule: Schemas["Rule"];
  /** Whether there is an unsaved draft, with which "Enforce now" would conflict. */
  dirty: boolean;
}

/** Shows a saved rule's traffic and, in shadow mode, the requests that it would refuse. */
export function RuleTraffic({ saved, rule, dirty }: Props) {
  const { service } = saved;
  const series = useSeries(service, { window: 300, rule: rule.name }).data;
  const metrics = useRuleMetrics(service, { window: 300, rule: rule.name }).data?.items.find(
    (item) => item.rule === rule.name,
  );
  const enforceMutation = useMutation({
    mutationFn() {
      const source = new Source(saved.text);
      const unsupportedReason = source.getUnsupportedReason();
      if (unsupportedReason) throw new Error(`${unsupportedReason} Change the mode in the YAML.`);
      const path = source.getRulePaths().find((_, i) => saved.rules?.[i]?.name === rule.name);
      if (!path) throw new Error(`The document has no rule named ${rule.name}.`);
      return saveEntry(saved, {
        text: source.withValue([...path, "mode"], "enforce"),
        revision: saved.revision,
        keep_lease: true,
        why: `Enforce ${rule.name} after shadowing it`,
      });
    },
    onSuccess: (entry) => queryClient.setQueryData(getEntryQueryKey(entry), entry),
  });
  const submitOnce = useSubmitGuard(enforceMutation.isPending);
  const canEnforce = useCanEdit()(service) && saved.valid && !dirty;
  const isAllServices = service === allServices;
  // Revision 0 comes from agents that do not separate their counts by revision.
  const version = [0, (saved.last_valid ?? saved).revision].includes(metrics?.version.revision ?? -1)
    ? metrics?.version
    : undefined;
  const hitCount = version ? getTotalCount(version.totals) : 0;
  const shadowCount = version?.totals.shadow ?? 0;
  return (
    <>
      {rule.mode === "shadow" && (
        <Card
          title="In shadow"
          actions={
            canEnforce && (
              <Button
                kind="primary"
                small
                disabled={enforceMutation.isPending}
                onClick={() => submitOnce(enforceMutation.mutate)}
              >
                Enforce now
              </Button>
            )
          }
        >
          <div className="stack tight">
            <p>
              {isAllServices
                ? "Each service's Live page shows what this rule would refuse there."
                : !version || hitCount === 0
                  ? "No request matched this version in the last 5 minutes, so there is no data yet."
                  : `It would have refused ${formatCount(shadowCount)} of ${formatQuantity(hitCount, "request")} (${formatPercent(shadowCount / hitCount)}) since ${formatDateTime(version.since)}. Earlier versions are not counted.`}
            </p>
            <ul>
              {version?.most_refused
                .filter(({ key }) => key)
                .slice(0, 5)
                .map(({ key, n }) => (
                  <li key={key} className="row spread">
                    <code>{key}</code>
                    <span className="muted">{formatCount(n)} in the last minute</span>
                  </li>
                ))}
            </ul>
            {enforceMutation.error && <Notice tone="bad">{enforceMutation.error.message}</Notice>}
          </div>
        </Card>
      )}
      {series && !isAllServices && (
        <Card
          title="Rule traffic"
          hint="Requests per second"
          actions={<a href={buildServiceHref(service, "", { rule: rule.name })}>Keys and signals</a>}
        >
          <TrafficChart series={series} height={140} emptyHint="None matched this rule. Try a request to see why." />
        </Card>
      )}
    </>
  );
}
