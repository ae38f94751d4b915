import { useMutation } from "@tanstack/react-query";
import { useState } from "react";
import type { Entry } from "../api/client";
import { deleteEntry } from "../api/entries";
import { getEntryLabel } from "../lib/names";
import { TextField } from "./controls";
import { Dialog } from "./Dialog";
import { Diff } from "./Diff";
import { showToast } from "./Toasts";

interface Props {
  /** The version displayed when the dialog opened. The deletion fails if a newer revision exists. */
  entry: Entry;
  /** The index of the override layer to remove. If undefined, the whole entry is deleted. */
  layer?: number;
  onClose: () => void;
  onDeleted?: () => void;
}

export function DeleteDialog({ entry, layer, onClose, onDeleted }: Props) {
  const [reason, setReason] = useState("");
  const verb = layer === undefined ? "Delete" : "Expire";
  const deleteMutation = useMutation({
    mutationFn: () => deleteEntry(entry, { why: reason || undefined, layer }),
    onSuccess() {
      showToast(`${verb}d ${getEntryLabel(entry)}`);
      onClose();
      onDeleted?.();
    },
  });
  return (
    <Dialog
      title={`${verb} ${getEntryLabel(entry)}?`}
      onClose={onClose}
      status={deleteMutation}
      action={{ label: verb, danger: true, run: deleteMutation.mutate }}
    >
      <p>This takes effect immediately. You can restore it from History.</p>
      <Diff before={layer === undefined ? entry.text : (entry.layers?.[layer]?.text ?? "")} after="" />
      <TextField label="Reason" hint="Optional. Recorded in the history." value={reason} onChange={setReason} />
    </Dialog>
  );
}
