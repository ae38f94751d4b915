import { useMutation, useQuery } from "@tanstack/react-query";
import { useState, type ReactNode } from "react";
import { api, createEmptyEntry, unwrapResponse, type Entry, type EntryID, type Schemas } from "../api/client";
import { useEntry } from "../api/entries";
import { useCanChange } from "../api/session";
import { getChangeAuthor, formatChangeSummary } from "../lib/changes";
import { formatDateTime } from "../lib/format";
import { getEntryLabel } from "../lib/names";
import { TextField } from "../ui/controls";
import { Dialog } from "../ui/Dialog";
import { Diff } from "../ui/Diff";
import { Notice } from "../ui/layout";
import { LeaseWarning } from "../ui/LeaseWarning";
import { QueryResult } from "../ui/QueryResult";
import { Rollout } from "../ui/Rollout";

export function ChangeDialog({ id, onClose }: { id: string; onClose: () => void }) {
  // Not refreshed: a rollback must fail, not overwrite, if the entry changes after this was read.
  const query = useQuery({
    queryKey: ["change", id],
    queryFn: () => unwrapResponse(api.GET("/history/{id}", { params: { path: { id } } })),
    gcTime: 0,
  });
  const canChange = useCanChange();
  const [reason, setReason] = useState("");
  const change = query.data;
  // The latest change or a deletion is undone. For an older change, the version that it produced is restored.
  const undo = change !== undefined && (change.action === "delete" || change.revision === change.current);
  const rollback = useMutation({
    mutationFn: (revision: number) =>
      unwrapResponse(api.POST("/rollback", { body: { id, undo, revision, why: reason } })),
    onError: () => query.refetch(),
  });
  const canRollBack = change && canChange(change) && !rollback.data;
  const deletesEntry = undo && change.action === "create";
  const label = !undo
    ? "Roll back to this version"
    : deletesEntry
      ? "Delete it"
      : change.action === "delete"
        ? "Restore it"
        : "Undo this change";
  return (
    <Dialog
      wide
      title={change ? formatChangeSummary(change) : "Change"}
      onClose={onClose}
      status={rollback}
      action={canRollBack ? { label, danger: deletesEntry, run: () => rollback.mutate(change.current) } : undefined}
    >
      <QueryResult query={query}>
        {(detail) => (
          <>
            <p className="muted">
              {getChangeAuthor(detail)} · {formatDateTime(detail.at)} · revision {detail.revision}
              {detail.why && ` · ${detail.why}`}
            </p>
            <Diff before={detail.before} after={detail.after} />
            {canRollBack && detail.kind !== "token" && (
              <RollbackEffects change={{ ...detail, kind: detail.kind }} undo={undo} />
            )}
            {canRollBack && (
              <TextField label="Reason" hint="Optional. Recorded in the history." value={reason} onChange={setReason} />
            )}
            {rollback.data &&
              (rollback.data.revision > 0 ? (
                <Rollout service={detail.service} revision={rollback.data.revision} subject="Rolled back" />
              ) : (
                <Notice tone="good">Rolled back: it is deleted.</Notice>
              ))}
          </>
        )}
      </QueryResult>
    </Dialog>
  );
}

/** Describes the effects of the rollback that the change's own diff does not show. */
function RollbackEffects({ change, undo }: { change: Schemas["ChangeDetail"] & EntryID; undo: boolean }) {
  if (undo && change.action === "create")
    return (
      <Notice tone="warn">
        Undoing this change deletes {getEntryLabel(change)}, with immediate effect. You can restore it from History.
      </Notice>
    );
  const lastValid = undo ? change.last_valid : undefined;
  const restoredText = undo ? (lastValid ?? change.before) : change.after;
  const renderEffects = (current: Entry) => (
    <>
      {(lastValid !== undefined || change.current > change.revision) && (
        <>
          <h3>
            {lastValid === undefined
              ? "The entry has changed since."
              : "The earlier text was invalid, so the last valid version is restored."}{" "}
            The rollback makes these changes to the current version:
          </h3>
          <Diff before={current.text} after={restoredText} />
        </>
      )}
      <LeaseWarning entry={current} />
    </>
  );
  return change.current === 0 ? (
    renderEffects(createEmptyEntry(change))
  ) : (
    <CurrentEntry id={change}>{renderEffects}</CurrentEntry>
  );
}

function CurrentEntry({ id, children }: { id: EntryID; children: (entry: Entry) => ReactNode }) {
  return <QueryResult query={useEntry(id)}>{children}</QueryResult>;
}
