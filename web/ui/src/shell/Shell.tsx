import { useEffect, useRef, type ReactNode } from "react";
import type { Schemas } from "../api/client";
import { subscribeToEvents, useLive } from "../api/live";
import { formatTimeOfDay } from "../lib/format";
import { buildHref, useRoute } from "../lib/route";
import { Button } from "../ui/controls";
import { Notice } from "../ui/layout";
import { Toasts } from "../ui/Toasts";
import { ErrorBoundary } from "./ErrorBoundary";
import { Sidebar } from "./Sidebar";

export function Shell({ identity, children }: { identity: Schemas["Identity"]; children: ReactNode }) {
  const { event, disconnected } = useLive();
  const page = buildHref(useRoute().path);
  const main = useRef<HTMLElement>(null);
  const firstPage = useRef<string>(page);

  useEffect(subscribeToEvents, []);
  useEffect(() => {
    addEventListener("keydown", focusSearch);
    return () => removeEventListener("keydown", focusSearch);
  }, []);
  useEffect(() => {
    if (page === firstPage.current) return;
    firstPage.current = "";
    scrollTo(0, 0);
    if (!main.current?.contains(document.activeElement)) main.current?.focus({ preventScroll: true });
  }, [page]);

  return (
    <div className={disconnected ? "shell stale" : "shell"}>
      <Button className="skip" onClick={() => main.current?.focus()}>
        Skip to the content
      </Button>
      <Sidebar identity={identity} />
      <main ref={main} tabIndex={-1} className="stack">
        {disconnected && (
          <div className="offline">
            <Notice tone="bad">
              <strong>Disconnected from the control plane.</strong>{" "}
              {event && `Metrics are from ${formatTimeOfDay(Date.parse(event.at) / 1000)}. `}
              Services continue to enforce their rules. The console reconnects automatically; if this persists, check
              that the control plane is running.
            </Notice>
          </div>
        )}
        {!disconnected && event?.etcd && (
          <Notice tone="bad">
            <strong>etcd is unreachable:</strong> {event.etcd}. Rules shown may be out of date, and none can be saved
            until it recovers. Services continue to enforce their rules.
          </Notice>
        )}
        <ErrorBoundary page={page}>{children}</ErrorBoundary>
      </main>
      <Toasts />
    </div>
  );
}

function focusSearch(event: KeyboardEvent) {
  if (
    event.key !== "/" ||
    !(event.target instanceof Element) ||
    event.target.closest("input, textarea, select, dialog, .code")
  )
    return;
  const search = document.querySelector<HTMLElement>("input[type=search]");
  if (!search) return;
  event.preventDefault();
  search.focus();
}
