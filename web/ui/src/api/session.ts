import { useQuery } from "@tanstack/react-query";
import { capitalize } from "../lib/format";
import { api, unwrapResponse, queryClient, type Schemas } from "./client";

const ownerStorageKey = "spillway.v1.owner";

/** Discards the drafts and the cached data of any other user who was logged in on this tab. */
function claimTab(session: Schemas["Session"]): Schemas["Session"] {
  if (!session.identity) return session;
  const owner = sessionStorage.getItem(ownerStorageKey);
  if (owner !== null && owner !== session.identity.name) {
    sessionStorage.clear();
    removeCachedData();
  }
  sessionStorage.setItem(ownerStorageKey, session.identity.name);
  return session;
}

const removeCachedData = () => queryClient.removeQueries({ predicate: (query) => query.queryKey[0] !== "session" });

// A login in another tab replaces the cookie, so a refetch can also return another user.
export const useSession = () =>
  useQuery({
    queryKey: ["session"],
    queryFn: () => unwrapResponse(api.GET("/session")).then(claimTab),
    staleTime: Infinity,
  });

export async function logIn(body: Schemas["Login"]) {
  const session = await unwrapResponse(api.POST("/session", { body }));
  await queryClient.cancelQueries();
  // Data cached for a previous session must not be visible to this one.
  removeCachedData();
  queryClient.setQueryData(["session"], claimTab(session));
}

export async function logOut() {
  await unwrapResponse(api.DELETE("/session"));
  await queryClient.cancelQueries({ queryKey: ["session"] });
  sessionStorage.clear();
  queryClient.setQueryData<Schemas["Session"]>(["session"], (session) => ({ sso: session?.sso }));
}

/** Returns why the login page replaced the console, or undefined after a logout in this tab or before any login. */
export function describeEndedSession(session?: Schemas["Session"]): string | undefined {
  if (session?.ended) return `${capitalize(session.ended)}.`;
  // The browser has discarded the cookie.
  if (sessionStorage.getItem(ownerStorageKey) === null) return;
  return "The session has ended, because it expired or was logged out in another tab: log in again.";
}

export const getRoleBindings = (identity: Schemas["Identity"]) => identity.bindings ?? [identity];

/** Returns whether the session has one of roles for a service. The API enforces this; the console only hides controls. */
function useHasRole(roles: Schemas["Role"][]): (service: string) => boolean {
  const identity = useSession().data?.identity;
  const bindings = identity ? getRoleBindings(identity) : [];
  return (service) =>
    bindings.some(({ role, services }) => roles.includes(role) && (!services?.length || services.includes(service)));
}

/** Returns whether the session may change a service's rules and settings. */
export const useCanEdit = () => useHasRole(["editor", "admin"]);

/** Returns whether the session may override, grant and reset a service's keys. */
export const useCanOverride = () => useHasRole(["support", "editor", "admin"]);

/** Returns whether the session may change an entry of the given kind. */
export function useCanChange(): (entry: { service: string; kind: Schemas["ChangeKind"] }) => boolean {
  const canEdit = useCanEdit();
  const canOverride = useCanOverride();
  return ({ service, kind }) => kind !== "token" && (kind === "override" ? canOverride : canEdit)(service);
}

export function useIsAdmin(): boolean {
  const identity = useSession().data?.identity;
  return identity?.role === "admin" && !identity.services?.length;
}
