// Routes are stored in the URL fragment, so the console works under any path prefix.
import { useMemo, useSyncExternalStore } from "react";

type Params = Record<string, string | undefined>;

export function buildHref(path: string[], params: Params = {}): string {
  const query = new URLSearchParams(Object.entries(params).flatMap(([name, value]) => (value ? [[name, value]] : [])));
  return `#/${path.map(encodeURIComponent).join("/")}${query.size ? `?${query.toString()}` : ""}`;
}

export function parseRoute(hash: string) {
  const [path = "", ...query] = hash.replace(/^#/, "").split("?");
  return { path: path.split("/").filter(Boolean).map(decodeSegment), params: new URLSearchParams(query.join("?")) };
}

function decodeSegment(segment: string): string {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment; // The URL is truncated or contains an unescaped %.
  }
}

function subscribe(onChange: () => void) {
  addEventListener("hashchange", onChange);
  return () => removeEventListener("hashchange", onChange);
}

export function useRoute() {
  const hash = useSyncExternalStore(subscribe, () => location.hash);
  return useMemo(() => parseRoute(hash), [hash]);
}

export function navigate(to: string) {
  location.hash = to;
}

/** Changes the URL without adding to the browser's history. */
export function replaceRoute(to: string) {
  history.replaceState(null, "", to);
  dispatchEvent(new HashChangeEvent("hashchange"));
}

export function setParams(changes: Params) {
  const { path, params } = parseRoute(location.hash);
  replaceRoute(buildHref(path, { ...Object.fromEntries(params), ...changes }));
}

/** State that is kept in the URL, so that the view can be shared and reloaded. */
export function useParam(name: string, fallback = "") {
  const value = useRoute().params.get(name) ?? fallback;
  return [value, (next: string) => setParams({ [name]: next === fallback ? undefined : next })] as const;
}

export const buildServiceHref = (service: string, tab?: string, params?: Params) =>
  buildHref(tab ? ["services", service, tab] : ["services", service], params);

export const buildDocumentHref = (service: string, name: string, params?: Params) =>
  buildHref(["services", service, "rules", name], params);
