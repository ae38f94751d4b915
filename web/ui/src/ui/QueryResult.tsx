import type { UseQueryResult } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { Button } from "./controls";
import { Notice } from "./layout";

export function Loading() {
  return (
    <p className="empty muted" role="status">
      Loading…
    </p>
  );
}

/** Renders a query's data. If a refetch fails, the previous data is rendered as stale. */
export function QueryResult<T>({ query, children }: { query: UseQueryResult<T>; children: (data: T) => ReactNode }) {
  const { data, error } = query;
  if (data === undefined && !error) return <Loading />;
  return (
    <div className={error ? "stack stale" : "stack"}>
      {error && !(data !== undefined && error.name === "UnreachableError") && (
        <Notice
          tone="bad"
          actions={
            <Button small onClick={() => void query.refetch()}>
              Try again
            </Button>
          }
        >
          {error.message}
        </Notice>
      )}
      {data !== undefined && children(data)}
    </div>
  );
}
