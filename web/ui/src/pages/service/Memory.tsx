import type { Schemas } from "../../api/client";
import { useMemory } from "../../api/fleet";
import { formatAgentShare, formatBytes, formatNumber } from "../../lib/format";
import { Card } from "../../ui/layout";
import { Meter } from "../../ui/Meter";
import { RowLimitToggle, useRowLimit } from "../../ui/RowLimit";
import { Table } from "../../ui/Table";

type Replica = Schemas["ReplicaMemory"];

/** Creates a column that shows a dash for an agent without a memory limit, which measures nothing. */
const createGateColumn = (label: string, getValue: (m: Replica) => number, format = formatNumber) => ({
  label,
  kind: "number" as const,
  cell: (m: Replica) => (m.limit_bytes > 0 ? format(getValue(m)) : "–"),
});

/** Shows each agent's memory gate, if any agent has a memory limit or sheds for memory. */
export function Memory({ service, onlyIfShedding }: { service: string; onlyIfShedding?: boolean }) {
  const { data, error } = useMemory(service, { limit: useRowLimit("memory") });
  if (!data?.total || error || (onlyIfShedding && data.shedding === 0)) return null;
  const { agents, shedding, total } = data;
  const hint =
    shedding > 0 ? (
      <span className="bad toned">Requests are shed for memory on {formatAgentShare(shedding, agents)}.</span>
    ) : (
      `Nothing is shed for memory. There is a memory limit on ${formatAgentShare(total, agents)}.`
    );
  return (
    <Card title="Memory by agent" hint={hint} actions={<RowLimitToggle noun="agent" list="memory" total={total} />}>
      <Table
        label="Memory by agent"
        rows={data.items}
        rowKey={({ agent }) => agent}
        columns={[
          { label: "Agent", cell: (m) => <strong>{m.agent}</strong> },
          {
            label: "Required",
            cell: (m) =>
              m.limit_bytes > 0 ? (
                <Meter
                  ratio={m.required_bytes / m.limit_bytes}
                  color={m.shed > 0 ? "var(--shed)" : "var(--delayed)"}
                  text={`${formatBytes(m.required_bytes)} of ${formatBytes(m.limit_bytes)}`}
                />
              ) : (
                "No memory limit. Its buffers for request bodies are full."
              ),
          },
          createGateColumn("Per request", (m) => m.bytes_per_request, formatBytes),
          createGateColumn("Requests that fit", (m) => Math.floor(m.capacity)),
          createGateColumn("In flight", (m) => m.in_flight),
          createGateColumn("Queued", (m) => m.queued),
          { label: "Shed/s", kind: "number", cell: (m) => formatNumber(m.shed) },
        ]}
      />
    </Card>
  );
}
