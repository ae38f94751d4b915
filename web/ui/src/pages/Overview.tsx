import { allServices, type Schemas, type Service } from "../api/client";
import { outcomes, getTrafficRatio, getTotalCount } from "../api/metrics";
import { useLive } from "../api/live";
import { OriginsNotice } from "../callgraph/Origins";
import { Sparkline } from "../charts/Sparkline";
import { getServiceWarnings, getServiceHealth, severityByTone } from "../lib/warnings";
import { formatNumber, formatCount, formatPercent } from "../lib/format";
import { getServiceLabel } from "../lib/names";
import { buildServiceHref, useParam } from "../lib/route";
import { Search, TextField } from "../ui/controls";
import { Health } from "../ui/Health";
import { Card, EmptyState, Page } from "../ui/layout";
import { Loading } from "../ui/QueryResult";
import { Table } from "../ui/Table";
import { TrafficStats } from "../ui/TrafficStats";
import { Connect } from "./Connect";
import { RecentChanges } from "./History";

/** Each sparkline costs a request, so sparklines are omitted when more rows than this are listed. */
const maxSparklines = 25;

export function Overview() {
  const { event } = useLive();
  if (!event)
    return (
      <Page title="Overview">
        <Loading />
      </Page>
    );
  if (event.services.length === 0) return <ConnectPage title="Connect your first service" />;
  const services = event.services.filter((service) => service.name !== allServices);
  return (
    <Page title="Overview">
      <OriginsNotice />
      <ServiceWarnings services={event.services} />
      <div className="card">
        <TrafficStats traffic={sumTraffic(services)} />
      </div>
      <Services services={services} />
      <RecentChanges />
    </Page>
  );
}

export function ConnectPage({ title = "Connect a service" }: { title?: string }) {
  const [name, setName] = useParam("name");
  return (
    <Page
      title={title}
      hint="A service reads its rules from etcd, and reports here. Its requests never wait for either."
    >
      <div className="search">
        <TextField label="Service name" placeholder="checkout" value={name} onChange={setName} />
      </div>
      <Connect service={name.trim() || "checkout"} linked />
    </Page>
  );
}

function sumTraffic(services: Service[]): Schemas["Traffic"] {
  const sum = { allowed: 0, delayed: 0, refused: 0, shed: 0, fallback: 0, shadow: 0 };
  for (const { traffic } of services) for (const part of [...outcomes, "shadow"] as const) sum[part] += traffic[part];
  return sum;
}

function ServiceWarnings({ services }: { services: Service[] }) {
  const warnings = services
    .flatMap((service) => getServiceWarnings(service).map((warning) => ({ service: service.name, ...warning })))
    .sort((a, b) => severityByTone[b.tone] - severityByTone[a.tone]);
  return (
    <Card title="Needs attention">
      <ul className="list">
        {warnings.map(({ service, tone, label, detail, tab }) => (
          <li key={`${service}/${label}`} className="service-warning">
            <span className={`dot ${tone}`} />
            <p>
              <a href={buildServiceHref(service, tab)}>
                <strong>{getServiceLabel(service)}</strong>
              </a>
              : {detail}
            </p>
          </li>
        ))}
        {warnings.length === 0 && (
          <li className="service-warning">
            <span className="dot good" />
            <p>Nothing. No service is shedding, every rule is valid and every agent is current.</p>
          </li>
        )}
      </ul>
    </Card>
  );
}

function Services({ services }: { services: Service[] }) {
  const [search, setSearch] = useParam("q");
  const rows = services
    .filter((service) => service.name.toLowerCase().includes(search.trim().toLowerCase()))
    .sort((a, b) => severityByTone[getServiceHealth(b).tone] - severityByTone[getServiceHealth(a).tone]);
  const createRatioColumn = (label: string, part: "refused" | "shed") => ({
    label,
    kind: "number" as const,
    cell: (s: Service) => (s.agents > 0 ? formatPercent(getTrafficRatio(s.traffic, part)) : "–"),
    sortBy: (s: Service) => getTrafficRatio(s.traffic, part),
  });
  return (
    <Card title="Services" actions={<Search label="Search services" value={search} onChange={setSearch} />}>
      {rows.length === 0 ? (
        <EmptyState title="No service to show" hint="Change the search, or connect a service." />
      ) : (
        <Table
          label="Services"
          rows={rows}
          rowKey={(s) => s.name}
          columns={[
            { label: "Service", cell: (s) => <a href={buildServiceHref(s.name)}>{s.name}</a>, sortBy: (s) => s.name },
            {
              label: "State",
              cell: (s) => <Health service={s} />,
            },
            rows.length <= maxSparklines && { label: "Last 5 minutes", cell: (s) => <Sparkline service={s.name} /> },
            {
              label: "Requests/s",
              kind: "number",
              cell: (s) => (s.agents > 0 ? formatNumber(getTotalCount(s.traffic)) : "–"),
              sortBy: (s) => getTotalCount(s.traffic),
            },
            createRatioColumn("Refused", "refused"),
            createRatioColumn("Shed", "shed"),
            { label: "Agents", kind: "number", cell: (s) => formatCount(s.agents), sortBy: (s) => s.agents },
            { label: "Rules", kind: "number", cell: (s) => formatCount(s.rules), sortBy: (s) => s.rules },
          ]}
        />
      )}
    </Card>
  );
}
