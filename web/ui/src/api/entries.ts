// Documents, overrides and settings share these read, save and delete functions.
import { keepPreviousData, useQuery } from "@tanstack/react-query";
import {
  createEmptyEntry,
  api,
  ApiError,
  unwrapResponse,
  getEntryQueryKey,
  type Entry,
  type EntryID,
  type Schemas,
} from "./client";

function getEntryRoute({ service, kind, name, key }: EntryID) {
  // Each route accepts only the query parameters that identify its kind of entry.
  const query = { document: { name }, override: { name, key }, settings: {} }[kind] as { name: string; key: string };
  return { url: `/services/{service}/${kind}` as "/services/{service}/override", params: { path: { service }, query } };
}

/** An entry that does not exist has revision 0. */
export function useEntry(id: EntryID) {
  const { url, params } = getEntryRoute(id);
  return useQuery({
    queryKey: getEntryQueryKey(id),
    queryFn: () =>
      unwrapResponse(api.GET(url, { params })).catch((error: unknown) => {
        if (error instanceof ApiError && error.body.status === 404) return createEmptyEntry(id);
        throw error;
      }),
  });
}

export function saveEntry(id: EntryID, body: Schemas["Save"]) {
  const { url, params } = getEntryRoute(id);
  return unwrapResponse(api.PUT(url, { params, body }));
}

export function deleteEntry(entry: Entry, options: { why?: string; layer?: number }) {
  const { url, params } = getEntryRoute(entry);
  return unwrapResponse(
    api.DELETE(url, { params: { ...params, query: { ...params.query, revision: entry.revision, ...options } } }),
  );
}

/** Returns the server's validation result for text, together with the text that was validated. */
export function useValidation({ service, kind, name }: EntryID, text: string) {
  return useQuery({
    queryKey: ["stored", "validation", service, kind, name, text],
    queryFn: async () => ({
      text,
      ...(await unwrapResponse(
        api.POST("/services/{service}/validate", {
          params: { path: { service } }, // A new document is validated before it has a name.
          body: { kind, name: kind === "document" ? name || "unnamed" : name, text },
        }),
      )),
    }),
    placeholderData: keepPreviousData,
    gcTime: 10_000,
  });
}

export function useDocuments(
  service: string,
  query: { q?: string; rule?: string; cursor?: string; limit?: number } = {},
) {
  return useQuery({
    queryKey: ["stored", "documents", service, query],
    queryFn: () => unwrapResponse(api.GET("/services/{service}/documents", { params: { path: { service }, query } })),
    placeholderData: keepPreviousData,
  });
}
