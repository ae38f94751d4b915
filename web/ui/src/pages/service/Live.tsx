import type { Schemas } from "../../api/client";
import { useRuleMetrics, useSeries, useService } from "../../api/metrics";
import { OriginsNotice } from "../../callgraph/Origins";
import { TrafficChart } from "../../charts/TrafficChart";
import { formatControllerState, formatPercent, formatQuantity } from "../../lib/format";
import { useParam } from "../../lib/route";
import { Segments, Select } from "../../ui/controls";
import { Health } from "../../ui/Health";
import { Card } from "../../ui/layout";
import { QueryResult } from "../../ui/QueryResult";
import { TrafficStats } from "../../ui/TrafficStats";
import { Connect } from "../Connect";
import { Bottlenecks } from "./Bottlenecks";
import { GlobalLimits } from "./GlobalLimits";
import { Memory } from "./Memory";
import { ServiceProblems } from "./ServiceProblems";
import { HeatMap, RuleRanking } from "./RuleMetrics";
import { Shedding } from "./Shedding";
import { Breakers, Signals } from "./Signals";
import { BusiestKeys, RefusedKeys } from "./TopKeys";

const windows = [
  ["60", "1 min"],
  ["300", "5 min"],
  ["3600", "1 h"],
  ["86400", "24 h"],
] as const;

export function Live({ service }: { service: string }) {
  const [window, setWindow] = useParam("window", "300");
  const [rule, setRule] = useParam("rule");
  const detail = useService(service).data;
  const series = useSeries(service, { window: Number(window), rule: rule || undefined });
  const metricsQuery = useRuleMetrics(service, { window: Number(window) });
  if (!detail) return null;

  const items = metricsQuery.data?.items.filter((item) => !rule || item.rule === rule) ?? [];
  const ruleNames = (metricsQuery.data?.items.map((item) => item.rule) ?? []).sort();
  const emptyHint =
    detail.agents === 0
      ? "No agent of this service is reporting. Connect one with the lines below."
      : rule
        ? "No request matched this rule. Try a request to see why."
        : "Agents are reporting, but the service has had no request. Health checks are not counted.";
  const selectors = (
    <>
      <Select
        aria-label="Rule to chart"
        value={rule}
        onChange={setRule}
        options={[["", "Whole service"], ...ruleNames.map((name) => [name, name] as const)]}
      />
      <Segments label="Time range" value={window} options={windows} onChange={setWindow} />
    </>
  );
  return (
    <>
      <ServiceProblems service={service} />
      {detail.agents > 0 && <CurrentStatus detail={detail} />}
      <OriginsNotice service={service} />
      <GlobalLimits service={service} onlyIfDegraded />
      <QueryResult query={series}>
        {(data) => (
          <Card
            title="Traffic"
            hint={`Requests per second, by outcome and reason${data.changes.length > 0 ? `. ▾ marks ${formatQuantity(data.changes.length, "change")}.` : ""}`}
            actions={selectors}
          >
            <TrafficChart series={data} height={210} emptyHint={emptyHint} />
          </Card>
        )}
      </QueryResult>
      {detail.agents === 0 && <Connect service={service} />}
      <Bottlenecks service={service} />
      <Memory service={service} onlyIfShedding />
      {metricsQuery.data && !metricsQuery.error && <Shedding metrics={metricsQuery.data} />}
      <QueryResult query={metricsQuery}>
        {() => items.length > 0 && <RefusedKeys service={service} metrics={items} />}
      </QueryResult>
      {series.data && (
        <div className={series.error ? "stack stale" : "stack"}>
          <Signals series={series.data} />
          <Breakers service={service} series={series.data} />
        </div>
      )}
      {metricsQuery.data && items.length > 0 && (
        <div className={metricsQuery.error ? "stack stale" : "stack"}>
          <HeatMap service={service} metrics={{ ...metricsQuery.data, items }} />
          <div className="columns">
            <RuleRanking service={service} metrics={items} />
            <BusiestKeys metrics={items} />
          </div>
        </div>
      )}
    </>
  );
}

/** Shows the last few seconds of traffic, and each controller's explanation of its state. */
function CurrentStatus({ detail }: { detail: Schemas["ServiceDetail"] }) {
  // The CPU and memory gates shed whatever the controller's state, which would then contradict the explanation.
  const isShedding = detail.traffic.shed > (detail.traffic.shed_by_breaker ?? 0);
  const serviceController = detail.controllers.find((c) => !c.rule && (c.state !== "open" || !isShedding));
  const activeControllers = detail.controllers.filter((c) => c.rule && (c.limit > 0 || c.scale < 1));
  return (
    <section className="card stack" aria-label="Now">
      <TrafficStats traffic={detail.traffic} />
      <div className="controller-status">
        <div>
          <p>
            <span className="muted">Overload control:</span>{" "}
            {serviceController && <strong>{formatControllerState(serviceController.state)}. </strong>}
            {detail.why}
          </p>
          {activeControllers.map((c) => (
            <p key={c.rule}>
              <span className="muted">
                {c.rule}
                {c.scale < 1 && `, at ${formatPercent(c.scale)} of its rate`}:
              </span>{" "}
              {c.why}
            </p>
          ))}
        </div>
        <Health service={detail} />
      </div>
    </section>
  );
}
