import { allServices, type EntryID } from "../api/client";
import { buildDocumentHref, buildHref, buildServiceHref } from "./route";

export const getServiceLabel = (service: string) => (service === allServices ? "All services" : service);

/** Agents name a rule of _all as _all/<name>. Returns the service that defines rule, and the unprefixed name. */
export function locateRule(service: string, rule: string) {
  const prefix = `${allServices}/`;
  return rule.startsWith(prefix) ? { service: allServices, name: rule.slice(prefix.length) } : { service, name: rule };
}

/** Returns the URL of the document that defines rule. */
export function buildRuleHref(service: string, rule: string): string {
  const location = locateRule(service, rule);
  return buildHref(["services", location.service, "rule", location.name]);
}

export function buildEntryHref({ service, kind, name, key }: EntryID): string {
  if (kind === "document") return buildDocumentHref(service, name);
  return kind === "override"
    ? buildHref(["services", service, "overrides", name, key])
    : buildServiceHref(service, "settings");
}

export function getEntryLabel({ kind, name, key }: EntryID): string {
  return { document: name, override: `${key} on ${name}`, settings: "settings" }[kind];
}

/** Returns the ID of the entry stored at etcdKey, or undefined if the key is not an entry's. */
export function parseEntryKey(etcdKey: string): EntryID | undefined {
  const [, prefix, service, name, ...key] = etcdKey.split("/");
  if (!service) return;
  if (prefix === "limiter_settings" && name === undefined) return { service, kind: "settings", name: "", key: "" };
  if (prefix !== "limiter_rules" || !name || (key.length > 0 && key.join("/") === "")) return;
  return { service, kind: key.length > 0 ? "override" : "document", name, key: key.join("/") };
}
