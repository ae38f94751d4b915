import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { api, unwrapResponse } from "./client";

/** If service is set, the graph has only the services that are connected to it. */
export function useCallGraph(service?: string) {
  return useQuery({
    queryKey: ["live", "call-graph", service],
    queryFn: () => unwrapResponse(api.GET("/call-graph", { params: { query: { service } } })),
    placeholderData: keepPreviousData,
  });
}

export function useBottlenecks(service: string, query: { route?: string; limit: number }) {
  return useQuery({
    queryKey: ["live", "bottlenecks", service, query],
    queryFn: () => unwrapResponse(api.GET("/services/{service}/bottlenecks", { params: { path: { service }, query } })),
    placeholderData: keepPreviousData,
  });
}

export function useMemory(service: string, query: { limit: number }) {
  return useQuery({
    queryKey: ["live", "memory", service, query],
    queryFn: () => unwrapResponse(api.GET("/services/{service}/memory", { params: { path: { service }, query } })),
    placeholderData: keepPreviousData,
  });
}

export function useGlobalStores(service: string, query: { limit: number }) {
  return useQuery({
    queryKey: ["live", "global-stores", service, query],
    queryFn: () =>
      unwrapResponse(api.GET("/services/{service}/global-stores", { params: { path: { service }, query } })),
    placeholderData: keepPreviousData,
  });
}
