import { useMutation } from "@tanstack/react-query";
import { useState, type ReactNode } from "react";
import { allServices, type Schemas } from "../api/client";
import { useLive } from "../api/live";
import { getRoleBindings, logOut, useIsAdmin } from "../api/session";
import { getServiceHealth } from "../lib/warnings";
import { getServiceLabel } from "../lib/names";
import { buildHref, useRoute } from "../lib/route";
import { toggleTheme, useTheme } from "../lib/theme";
import { Button } from "../ui/controls";
import { Icon } from "../ui/Icon";
import { Badge, Notice } from "../ui/layout";
import { Brand } from "./Brand";

function describeRoles(identity: Schemas["Identity"]): string[] {
  const descriptions = getRoleBindings(identity).map(({ role, services }) =>
    services?.length ? `${role} role for ${services.map(getServiceLabel).join(", ")}` : `${role} role`,
  );
  return [...new Set(descriptions)];
}

export function Sidebar({ identity }: { identity: Schemas["Identity"] }) {
  const { event, disconnected } = useLive();
  const [open, setOpen] = useState(false);
  const theme = useTheme();
  const isAdmin = useIsAdmin();
  const logoutMutation = useMutation({ mutationFn: logOut });
  const currentHref = buildHref(useRoute().path.slice(0, 2));

  const renderLink = (path: string[], icon: ReactNode, label: string) => (
    <a
      key={buildHref(path)}
      href={buildHref(path)}
      aria-current={buildHref(path) === currentHref ? "page" : undefined}
      onClick={() => setOpen(false)}
    >
      {icon}
      {label}
    </a>
  );

  return (
    <aside className={open ? "sidebar open" : "sidebar"}>
      <div className="sidebar-head">
        <Brand />
        {disconnected ? <Badge tone="bad">Offline</Badge> : event ? <Badge tone="good">Live</Badge> : <span />}
        <Button
          kind="quiet"
          className="menu"
          repeatable
          icon={open ? "close" : "menu"}
          aria-label="Menu"
          aria-expanded={open}
          onClick={() => setOpen(!open)}
        />
      </div>
      <div className="sidebar-body">
        <nav aria-label="Main">
          {renderLink([], <Icon name="overview" />, "Overview")}
          {renderLink(["call-graph"], <Icon name="graph" />, "Call graph")}
          {renderLink(["history"], <Icon name="history" />, "History")}
          {renderLink(["agents"], <Icon name="agents" />, "Agents")}
          {isAdmin && renderLink(["tokens"], <Icon name="token" />, "Tokens")}
          <p>Services</p>
          {event?.services
            .filter((service) => service.name !== allServices)
            .map((service) => {
              const { tone, label } = getServiceHealth(service);
              return renderLink(
                ["services", service.name],
                <span className={`dot ${tone}`} title={label} aria-hidden="true" />,
                service.name,
              );
            })}
          {renderLink(["services", allServices], <Icon name="layers" />, getServiceLabel(allServices))}
          {renderLink(["connect"], <Icon name="plus" />, "Connect a service")}
        </nav>
        {logoutMutation.error && <Notice tone="bad">{logoutMutation.error.message}</Notice>}
        <footer>
          <div className="grow identity">
            <div>{identity.name}</div>
            {describeRoles(identity).map((description) => (
              <small key={description} className="muted">
                {description}
              </small>
            ))}
          </div>
          <Button
            kind="quiet"
            icon="theme"
            repeatable
            aria-label={`Switch to the ${theme === "dark" ? "light" : "dark"} theme`}
            onClick={toggleTheme}
          />
          <Button kind="quiet" icon="logout" aria-label="Log out" onClick={() => logoutMutation.mutate()} />
        </footer>
      </div>
    </aside>
  );
}
