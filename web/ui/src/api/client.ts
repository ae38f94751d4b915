import { QueryClient } from "@tanstack/react-query";
import createClient from "openapi-fetch";
import type { components, paths } from "./schema";

export type Schemas = components["schemas"];
export type Entry = Schemas["Entry"];
export type Service = Schemas["Service"];

/** Identifies a document, an override or a service's settings. */
export type EntryID = Pick<Entry, "service" | "kind" | "name" | "key">;

/** The service whose rules and settings apply to every other. */
export const allServices = "_all";

export const apiURL = new URL("api/v1", document.baseURI).href;
export const api = createClient<paths>({ baseUrl: apiURL });

export const queryClient = new QueryClient({
  defaultOptions: {
    // The event stream triggers refetches. The browser's offline detection
    // does not apply to a control plane on loopback.
    queries: { retry: false, refetchOnWindowFocus: false, networkMode: "always" },
    mutations: { networkMode: "always" },
  },
});

export class ApiError extends Error {
  constructor(readonly body: Schemas["Error"]) {
    super(body.detail);
  }
}

export class UnreachableError extends Error {
  override name = "UnreachableError";
  override message = "The control plane did not respond. Check that it is running, and your connection to it.";
}

/** Refetches the session. If it has expired, App renders the login page. */
export function recheckSession() {
  void queryClient.invalidateQueries({ queryKey: ["session"] }, { cancelRefetch: false });
}

/** Awaits request and returns its data, or throws ApiError or UnreachableError. */
export async function unwrapResponse<T>(
  request: Promise<{ data?: T; error?: Schemas["Error"]; response: Response }>,
): Promise<T> {
  const { data, error, response } = await request.catch(() => {
    throw new UnreachableError();
  });
  if (response.ok) return data as T;
  if (response.status === 401) recheckSession();
  // An error body without detail comes from an intermediate proxy.
  throw error?.detail ? new ApiError(error) : new UnreachableError();
}

export const getEntryQueryKey = ({ service, kind, name, key }: EntryID) => ["entry", kind, service, name, key];

export const createEmptyEntry = ({ service, kind, name, key }: EntryID): Entry => ({
  service,
  kind,
  name,
  key,
  text: "",
  revision: 0,
  valid: true,
});
