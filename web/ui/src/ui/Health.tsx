import type { Service } from "../api/client";
import { getServiceWarnings, getServiceHealth } from "../lib/warnings";
import { Badge } from "./layout";

export function Health({ service }: { service: Service }) {
  return (
    <div className="row">
      {[getServiceHealth(service), ...getServiceWarnings(service).slice(1)].map(({ tone, label }) => (
        <Badge key={label} tone={tone}>
          {label}
        </Badge>
      ))}
    </div>
  );
}
