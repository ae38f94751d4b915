// Subscribes to the control plane's event stream, which triggers every refetch. The
// first element of a query key determines when the query is refetched:
//   "live"    every second
//   "stored"  after any change
//   "entry"   after a change to that entry
import { createStore } from "../lib/store";
import { createEmptyEntry, apiURL, getEntryQueryKey, queryClient, recheckSession, type Schemas } from "./client";

interface LiveState {
  /** The newest event, which is kept while the stream is down. */
  event?: Schemas["LiveEvent"];
  disconnected: boolean;
}

const live = createStore<LiveState>({ disconnected: false });
export const useLive = live.useValue;

/** The control plane's time in milliseconds, which is independent of local clock skew. */
export function useNow(): number {
  const { event } = useLive();
  return event ? Date.parse(event.at) : performance.timeOrigin;
}

const heartbeatTimeoutMs = 4000;
const reconnectDelayMs = 1000;

/** Subscribes to the event stream until the returned function is called. */
export function subscribeToEvents(): () => void {
  let source: EventSource | undefined;
  let timer: ReturnType<typeof setTimeout> | undefined;

  const closeStream = () => {
    source?.close();
    clearTimeout(timer);
  };
  const resetTimer = (ms: number, action: () => void) => {
    clearTimeout(timer);
    timer = setTimeout(action, ms);
  };
  const handleDisconnect = () => {
    closeStream();
    live.set({ ...live.get(), disconnected: true });
    resetTimer(reconnectDelayMs, openStream);
    // EventSource does not expose the cause of a failure; the session may have expired.
    recheckSession();
  };
  const openStream = () => {
    closeStream();
    // Browsers allow six connections per origin, which hidden tabs must not exhaust.
    if (document.hidden) return;
    source = new EventSource(`${apiURL}/events`);
    resetTimer(heartbeatTimeoutMs, handleDisconnect);
    source.onerror = handleDisconnect;
    source.onopen = refetchAll;
    source.addEventListener("live", (message: MessageEvent<string>) => {
      resetTimer(heartbeatTimeoutMs, handleDisconnect);
      live.set({ event: JSON.parse(message.data) as Schemas["LiveEvent"], disconnected: false });
      void queryClient.invalidateQueries({ queryKey: ["live"] }, { cancelRefetch: false });
    });
    source.addEventListener("change", (message: MessageEvent<string>) => {
      handleChangeEvent(JSON.parse(message.data) as Schemas["ChangeEvent"]);
    });
  };

  openStream();
  document.addEventListener("visibilitychange", openStream);
  return () => {
    document.removeEventListener("visibilitychange", openStream);
    closeStream();
    live.set({ disconnected: false });
  };
}

function handleChangeEvent({ entries, many }: Schemas["ChangeEvent"]) {
  if (many) {
    refetchAll();
    return;
  }
  refetchStored();
  // The validity of an override depends on its rule.
  if (entries.some((entry) => entry.kind === "document")) refetchOverrides();
  for (const entry of entries) {
    const queryKey = getEntryQueryKey(entry);
    if (!queryClient.getQueryState(queryKey)) continue;
    void queryClient.cancelQueries({ queryKey }).then(async () => {
      if (entry.deleted) queryClient.setQueryData(queryKey, createEmptyEntry(entry));
      else await queryClient.invalidateQueries({ queryKey });
    });
  }
}

/** Returns a function that refetches queryKey. Calls are serialized and coalesced, so a burst cannot starve the query. */
export function createRefetcher(...queryKey: string[]): () => void {
  let queue = Promise.resolve();
  let isQueued = false;
  return () => {
    if (isQueued) return;
    isQueued = true;
    queue = queue.then(async () => {
      isQueued = false;
      await queryClient.cancelQueries({ queryKey });
      await queryClient.invalidateQueries({ queryKey });
    });
  };
}

export const refetchStored = createRefetcher("stored");
const refetchOverrides = createRefetcher("entry", "override");
const refetchEntries = createRefetcher("entry");

function refetchAll() {
  refetchStored();
  refetchEntries();
}
