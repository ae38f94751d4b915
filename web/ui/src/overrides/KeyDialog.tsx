import { useMutation } from "@tanstack/react-query";
import { useState } from "react";
import { allServices, api, unwrapResponse } from "../api/client";
import { useDocuments } from "../api/entries";
import { useCanOverride } from "../api/session";
import { formatDateTime } from "../lib/format";
import { locateRule } from "../lib/names";
import { Segments, SelectField, TextField } from "../ui/controls";
import { Dialog } from "../ui/Dialog";
import { Notice } from "../ui/layout";
import { CurrentKeyStatus, KeyChangeResult, resetKey } from "./KeyStatus";
import { encodeSchedule, ScheduleFields } from "./ScheduleFields";

export const keyActions = [
  ["limit", "Raise"],
  ["grant", "Grant"],
  ["block", "Block"],
  ["exempt", "Exempt"],
  ["reset", "Reset"],
] as const;

type Action = (typeof keyActions)[number][0];

/** An action on a key. If key is undefined, the dialog prompts for the key and the rule. */
export interface KeyTask {
  action: Action;
  rule: string;
  key?: string;
  /** The rules among which the dialog offers a choice, each with its form of key. */
  alternatives?: { rule: string; key: string }[];
}

const actionLabels: Record<Action, { tab: string; submit: string; effect: string }> = {
  limit: {
    tab: "Set limit",
    submit: "Save override",
    effect:
      "The key gets its own limit. An empty field keeps the key's value in a temporary override, and takes the rule's in a permanent one.",
  },
  grant: {
    tab: "Grant",
    submit: "Add grant",
    effect: "The amount is added to whatever rate the key has, until the end of the current period.",
  },
  block: {
    tab: "Block",
    submit: "Block key",
    effect: "Every request with this key that the rule matches is refused.",
  },
  exempt: {
    tab: "Exempt",
    submit: "Exempt key",
    effect: "This rule no longer limits the key. Other rules still do.",
  },
  reset: {
    tab: "Reset usage",
    submit: "Reset key",
    effect: "The key's usage is reset on every agent. Its limit stays the same.",
  },
};
const expectedStates = {
  limit: "limited",
  grant: "limited",
  block: "blocked",
  exempt: "exempt",
  reset: undefined,
} as const;
const actionOptions = keyActions.map(([action]) => [action, actionLabels[action].tab] as const);

/** Non-numeric or signed input is returned as text, so that the server reports the validation error. */
const parseNumberOrKeepText = (input: string) =>
  Number.isFinite(Number(input)) && !input.includes("+") ? Number(input) : input.trim();

function parseGrantAmount(input: string): number {
  if (!Number.isFinite(Number(input))) throw new Error("The amount must be a number with no separator, such as 10000.");
  return Number(input);
}

export function KeyDialog({ service, task, onClose }: { service: string; task: KeyTask; onClose: () => void }) {
  const [action, setAction] = useState(task.action);
  const [ruleName, setRuleName] = useState(task.rule);
  const [key, setKey] = useState(task.key ?? "");
  const [limits, setLimits] = useState({ rate: "", burst: "", concurrency: "" });
  const [schedule, setSchedule] = useState({ starts: "", duration: task.key ? "1h" : "", expires: "" });
  const [amount, setAmount] = useState("");
  const [note, setNote] = useState("");

  const { service: ruleService, name } = locateRule(service, ruleName.trim());
  const serviceRule = useRule(service, name);
  const allServicesRule = useRule(allServices, name);
  const rule = ruleService === allServices ? allServicesRule : (serviceRule ?? allServicesRule);
  // A service's rule shadows an _all rule of the same name, whose overrides must then be stored under _all.
  const target = ruleService === allServices && serviceRule && action !== "reset" ? allServices : service;
  const canOverride = useCanOverride()(target);
  const suggestions = useDocuments(service).data?.items.flatMap(
    (entry) => entry.rules?.filter((r) => r.key).map((r) => r.name) ?? [],
  );

  const givenKey = task.alternatives?.find((item) => item.rule === ruleName)?.key ?? task.key;
  const id = { service, rule: ruleName.trim(), key: givenKey ?? key.trim() };
  const saveMutation = useMutation({
    mutationFn(): Promise<{ revision: number }> {
      const path = { service: target };
      const overrideID = { name, key: id.key };
      if (action === "reset") return resetKey(id, note);
      if (action === "grant")
        return unwrapResponse(
          api.POST("/services/{service}/grant", {
            params: { path },
            body: { ...overrideID, amount: parseGrantAmount(amount), why: note },
          }),
        );
      const input = Object.fromEntries(
        Object.entries(limits).flatMap(([field, value]) =>
          value.trim() ? [[field, parseNumberOrKeepText(value)]] : [],
        ),
      );
      const fields = { limit: input, block: { rate: 0 }, exempt: { exempt: true } }[action];
      const body = {
        fields,
        ...encodeSchedule(schedule),
        note: note || undefined,
        why: note,
      };
      return unwrapResponse(api.POST("/services/{service}/override", { params: { path, query: overrideID }, body }));
    },
  });

  const title = task.key || saveMutation.data ? `${id.key} on ${id.rule}` : "Add an override";
  const hasSchedule = action !== "reset" && action !== "grant";
  if (saveMutation.data) {
    const starts = hasSchedule ? encodeSchedule(schedule).starts : undefined;
    return (
      <Dialog title={title} onClose={onClose}>
        {starts && <p>The start of the override is {formatDateTime(starts)}.</p>}
        <KeyChangeResult
          id={id}
          target={target}
          revision={saveMutation.data.revision}
          expectedState={starts ? undefined : expectedStates[action]}
        />
      </Dialog>
    );
  }
  const renderLimitField = (field: keyof typeof limits, label: string) => (
    <TextField
      label={label}
      inputMode="decimal"
      value={limits[field]}
      onChange={(value) => setLimits({ ...limits, [field]: value })}
    />
  );
  const incomplete =
    action === "grant" ? !amount.trim() : action === "limit" && Object.values(limits).every((value) => !value.trim());
  return (
    <Dialog
      title={title}
      onClose={onClose}
      status={saveMutation}
      action={{
        label: actionLabels[action].submit,
        danger: action === "block",
        disabledReason: !canOverride
          ? "Your role cannot override keys of this service."
          : incomplete
            ? "Enter a value."
            : undefined,
        run: saveMutation.mutate,
      }}
    >
      {!task.key && (
        <div className="fields">
          <TextField label="Rule" required suggestions={suggestions ?? []} value={ruleName} onChange={setRuleName} />
          <TextField
            label="Key"
            mono
            required
            placeholder={rule?.key}
            hint={rule?.key ? `The whole key, as ${rule.key} renders it.` : "The whole key, such as user:alice."}
            value={key}
            onChange={setKey}
          />
        </div>
      )}
      {task.alternatives && task.alternatives.length > 1 && (
        <SelectField
          label="Rule"
          options={task.alternatives.map((item) => [item.rule, item.rule] as const)}
          value={ruleName}
          onChange={setRuleName}
        />
      )}
      {rule && <p className="muted">{rule.description}</p>}
      {task.key && <CurrentKeyStatus id={id} />}
      {target !== service && (
        <Notice tone="warn">
          {service} has its own rule named {name}, so this change is made for all services.
        </Notice>
      )}
      <div className="field">
        <div>
          <Segments label="Action" value={action} options={actionOptions} onChange={setAction} />
        </div>
        <small>{actionLabels[action].effect}</small>
      </div>
      {action === "limit" && (
        <div className="fields">
          {renderLimitField("rate", "Rate")}
          {renderLimitField("burst", "Burst")}
          {renderLimitField("concurrency", "Concurrency")}
        </div>
      )}
      {action === "grant" && <TextField label="Amount" inputMode="decimal" value={amount} onChange={setAmount} />}
      {hasSchedule && (
        <ScheduleFields
          value={schedule}
          onChange={setSchedule}
          permanentHint={
            action === "limit" || schedule.starts
              ? "It replaces the key's permanent override, if it has one."
              : "It replaces the key's overrides in effect, temporary ones included."
          }
        />
      )}
      <TextField label="Note" placeholder="The reason for this change" value={note} onChange={setNote} />
    </Dialog>
  );
}

function useRule(service: string, name: string) {
  const documents = useDocuments(service, { rule: name || undefined, limit: 1 }).data?.items;
  return documents?.[0]?.rules?.find((rule) => rule.name === name);
}
