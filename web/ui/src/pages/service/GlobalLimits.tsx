import { useGlobalStores } from "../../api/fleet";
import { capitalize } from "../../lib/format";
import { Badge, Card } from "../../ui/layout";
import { RelativeTime } from "../../ui/RelativeTime";
import { RowLimitToggle, useRowLimit } from "../../ui/RowLimit";
import { Table } from "../../ui/Table";

/** Shows the health of Redis or gossip on each agent that has either, or that has a global rule. */
export function GlobalLimits({ service, onlyIfDegraded }: { service: string; onlyIfDegraded?: boolean }) {
  const { data, error } = useGlobalStores(service, { limit: useRowLimit("global") });
  if (!data?.total || error || (onlyIfDegraded && data.degraded === 0)) return null;
  return (
    <Card
      title="Global limits"
      hint={<span className={data.degraded > 0 ? "warn toned" : undefined}>{data.summary}</span>}
      actions={<RowLimitToggle noun="agent" list="global" total={data.total} />}
    >
      <Table
        label="Global limits"
        rows={data.items}
        rowKey={({ agent }) => agent}
        columns={[
          {
            label: "Agent",
            cell: ({ agent, effect, why }) => (
              <>
                <strong>{agent}</strong>
                {effect && <p>{effect}</p>}
                {why && <small>{capitalize(why)}</small>}
              </>
            ),
          },
          { label: "Store", cell: ({ kind }) => <span className="nowrap">{capitalize(kind)}</span> },
          {
            label: "State",
            cell: ({ degraded }) =>
              degraded ? <Badge tone="warn">Fallen back</Badge> : <Badge tone="good">Shared</Badge>,
          },
          { label: "Since", kind: "number", cell: ({ since }) => <RelativeTime at={since} /> },
        ]}
      />
    </Card>
  );
}
