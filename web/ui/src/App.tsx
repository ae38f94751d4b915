import { useCallback, useEffect, useState } from "react";
import { useIsAdmin, useSession } from "./api/session";
import { takeSSOResult } from "./api/sso";
import { CallGraphPage } from "./callgraph/CallGraphPage";
import { replaceRoute, useRoute } from "./lib/route";
import { Agents } from "./pages/Agents";
import { History } from "./pages/History";
import { Login } from "./pages/Login";
import { NotFound } from "./pages/NotFound";
import { ConnectPage, Overview } from "./pages/Overview";
import { ServicePage } from "./pages/service/ServicePage";
import { Tokens } from "./pages/Tokens";
import { Shell } from "./shell/Shell";
import { Page } from "./ui/layout";
import { QueryResult } from "./ui/QueryResult";

export function App() {
  const session = useSession();
  const [ssoResult, setSSOResult] = useState(takeSSOResult);
  const clearSSOResult = useCallback(() => setSSOResult(undefined), []);
  if (!session.data) {
    return (
      <main className="login">
        <QueryResult query={session}>{() => null}</QueryResult>
      </main>
    );
  }
  if (!session.data.identity || ssoResult) return <Login ssoResult={ssoResult} onSSOResultUsed={clearSSOResult} />;
  return (
    <Shell key={session.data.identity.name} identity={session.data.identity}>
      <Routes />
    </Shell>
  );
}

function Routes() {
  const [section, service, ...rest] = useRoute().path;
  const isAdmin = useIsAdmin();
  useEffect(() => {
    if (section === "login") replaceRoute("#/");
  }, [section]);

  if (section === undefined || section === "login") return <Overview />;
  if (section === "services" && service) return <ServicePage key={service} service={service} path={rest} />;
  if (section === "call-graph") return <CallGraphPage />;
  if (section === "connect") return <ConnectPage />;
  if (section === "tokens" && isAdmin) return <Tokens />;
  if (section === "history") {
    return (
      <Page title="History" hint="Every change, whether made here, with spillctl or with etcdctl.">
        <History />
      </Page>
    );
  }
  if (section === "agents") {
    return (
      <Page title="Agents" hint="One runs in each instance of a service, and reports every second.">
        <Agents />
      </Page>
    );
  }
  return (
    <Page title="Not found">
      <NotFound />
    </Page>
  );
}
