import { lazy, Suspense, useEffect } from "react";
import { allServices } from "../../api/client";
import { useDocuments } from "../../api/entries";
import { useService } from "../../api/metrics";
import { Overrides } from "../../overrides/Overrides";
import { formatQuantity } from "../../lib/format";
import { getServiceLabel } from "../../lib/names";
import { buildDocumentHref, replaceRoute, buildServiceHref } from "../../lib/route";
import { Notice, Page } from "../../ui/layout";
import { QueryResult, Loading } from "../../ui/QueryResult";
import { Agents } from "../Agents";
import { History } from "../History";
import { NotFound } from "../NotFound";
import { RoutePage } from "./Bottlenecks";
import { GlobalLimits } from "./GlobalLimits";
import { Live } from "./Live";
import { Memory } from "./Memory";
import { ModeSwitch } from "./ModeSwitch";
import { Rules } from "./Rules";
import { ExplainPage } from "./ExplainPage";
import { Usage } from "./Usage";

const importEditors = () => import("../../editor/pages");
const DocumentEditor = lazy(async () => ({ default: (await importEditors()).DocumentEditor }));
const NewDocument = lazy(async () => ({ default: (await importEditors()).NewDocument }));
const OverrideEditor = lazy(async () => ({ default: (await importEditors()).OverrideEditor }));
const SettingsEditor = lazy(async () => ({ default: (await importEditors()).SettingsEditor }));

const tabs = [
  ["", "Live"],
  ["rules", "Rules"],
  ["overrides", "Overrides"],
  ["usage", "Usage"],
  ["try", "Try a request"],
  ["history", "History"],
  ["agents", "Agents"],
  ["settings", "Settings"],
] as const;

const parentTabs = new Map([
  ["new", "rules"],
  ["rule", "rules"],
  ["route", ""],
]);

export function ServicePage({ service, path }: { service: string; path: string[] }) {
  const query = useService(service);
  const isAllServices = service === allServices;
  const [tab = isAllServices ? "rules" : "", ...rest] = path;
  const current = parentTabs.get(tab) ?? tab;
  const detail = query.data;
  const counts =
    detail &&
    [
      formatQuantity(detail.agents, "agent"),
      formatQuantity(detail.rules, "rule"),
      formatQuantity(detail.overrides, "override"),
    ].join(" · ");
  return (
    <Page
      title={getServiceLabel(service)}
      hint={isAllServices ? "Rules and settings here apply to every service, beside its own." : (counts ?? "\u00a0")}
      actions={detail && <ModeSwitch service={detail} />}
    >
      <nav className="tabs" aria-label="Service">
        {tabs
          .filter(([to]) => !isAllServices || !["", "usage", "agents"].includes(to))
          .map(([to, label]) => (
            <a key={to} href={buildServiceHref(service, to)} aria-current={to === current ? "page" : undefined}>
              {label}
            </a>
          ))}
      </nav>
      {detail?.mode_warning && <Notice tone="warn">{detail.mode_warning}</Notice>}
      <Suspense fallback={<Loading />}>
        {detail ? (
          <Tab key={path.join("/")} service={service} tab={tab} rest={rest} />
        ) : (
          <QueryResult query={query}>{() => null}</QueryResult>
        )}
      </Suspense>
    </Page>
  );
}

function Tab({ service, tab, rest: [name, key] }: { service: string; tab: string; rest: string[] }) {
  switch (tab) {
    case "":
      return <Live service={service} />;
    case "route":
      return <RoutePage service={service} />;
    case "rules":
      return name ? <DocumentEditor service={service} name={name} /> : <Rules service={service} />;
    case "rule":
      return <RuleRedirect service={service} rule={name ?? ""} />;
    case "new":
      return <NewDocument service={service} />;
    case "overrides":
      return name && key ? (
        <OverrideEditor id={{ service, kind: "override", name, key }} />
      ) : (
        <Overrides service={service} />
      );
    case "usage":
      return <Usage service={service} />;
    case "try":
      return <ExplainPage service={service} />;
    case "history":
      return <History service={service} />;
    case "agents":
      return (
        <>
          <GlobalLimits service={service} />
          <Memory service={service} />
          <Agents service={service} />
        </>
      );
    case "settings":
      return <SettingsEditor service={service} />;
    default:
      return <NotFound />;
  }
}

/** Redirects from a rule name, which metrics use, to its document, whose name may differ. */
function RuleRedirect({ service, rule }: { service: string; rule: string }) {
  const query = useDocuments(service, { rule });
  const name = query.data?.items[0]?.name;
  useEffect(() => {
    if (name) replaceRoute(buildDocumentHref(service, name, { rule: rule === name ? undefined : rule }));
  }, [service, name, rule]);
  return (
    <QueryResult query={query}>
      {() =>
        name ? null : (
          <NotFound
            hint={`${getServiceLabel(service)} has no rule named ${rule}. History shows whether it was deleted or renamed.`}
          />
        )
      }
    </QueryResult>
  );
}
