// The pages that edit text. They load on demand, with CodeMirror and the YAML parser.
import { useState, type ReactNode } from "react";
import { createEmptyEntry, allServices, type Entry, type EntryID } from "../api/client";
import { useDocuments, useEntry } from "../api/entries";
import { useNow } from "../api/live";
import { useService } from "../api/metrics";
import { useCanEdit } from "../api/session";
import { buildRuleHref } from "../lib/names";
import { buildDocumentHref, replaceRoute, buildServiceHref, useParam } from "../lib/route";
import { LayerListItems } from "../overrides/LayerViews";
import { NotFound } from "../pages/NotFound";
import { ExplainDialog } from "../pages/service/ExplainPage";
import { Button, TextField } from "../ui/controls";
import { Card } from "../ui/layout";
import { QueryResult } from "../ui/QueryResult";
import { Editor } from "./Editor";
import { EffectiveSettings, getInheritedValue } from "./EffectiveSettings";
import { NumberInput, SelectInput, CheckboxInput, ListInput, TextInput } from "./form";
import { RuleDescription, RuleTraffic } from "./RuleSidebar";
import { RuleForm } from "./RuleForm";
import { useRuleSelection } from "./selection";
import { templates } from "./templates";
import { useDraft, type Draft } from "./useDraft";

type Render = (saved: Entry, draft: Draft) => ReactNode;

function EntryLoader({ id, children }: { id: EntryID; children: Render }) {
  return (
    <QueryResult query={useEntry(id)}>{(saved) => <DraftProvider saved={saved}>{children}</DraftProvider>}</QueryResult>
  );
}

function DraftProvider({ saved, children }: { saved: Entry; children: Render }) {
  const draft = useDraft(saved);
  const isMissing = saved.revision === 0 && saved.kind !== "settings" && !draft.dirty;
  return isMissing ? (
    <NotFound hint="It does not exist. If it was deleted, History can restore it." />
  ) : (
    children(saved, draft)
  );
}

export function DocumentEditor({ service, name }: { service: string; name: string }) {
  return (
    <EntryLoader id={{ service, kind: "document", name, key: "" }}>
      {(saved, draft) => <RuleEditor saved={saved} draft={draft} />}
    </EntryLoader>
  );
}

function RuleEditor(props: {
  saved: Entry;
  draft: Draft;
  header?: ReactNode;
  disabledReason?: string;
  onSaved?: (entry: Entry) => void;
}) {
  const { saved, draft } = props;
  const selection = useRuleSelection(saved, draft);
  const [isExplainOpen, setExplainOpen] = useState(false);
  const rule = saved.rules?.[selection.savedIndex];
  return (
    <>
      <Editor
        {...props}
        form={<RuleForm selection={selection} />}
        renderSidebar={(validation) => (
          <>
            {selection.index >= 0 && (
              <RuleDescription service={saved.service} validation={validation} index={selection.index} />
            )}
            {rule && <RuleTraffic key={rule.name} saved={saved} rule={rule} dirty={draft.dirty} />}
            <div>
              <Button disabled={!validation?.valid} onClick={() => setExplainOpen(true)}>
                Try a request on {draft.dirty ? "this draft" : "this rule"}
              </Button>
            </div>
          </>
        )}
      />
      {isExplainOpen && (
        <ExplainDialog
          service={saved.service}
          draft={{ kind: "document", name: saved.name, text: draft.text }}
          onClose={() => setExplainOpen(false)}
        />
      )}
    </>
  );
}

export function NewDocument({ service }: { service: string }) {
  const [id] = useParam("template");
  const template = templates.find((t) => t.id === id);
  if (!useCanEdit()(service)) return <NotFound />;
  if (template) return <FromTemplate key={id} service={service} template={template} />;
  return (
    <>
      <h2>Start a rule from a template</h2>
      <div className="columns templates">
        {templates.map(({ id, title, description, text }) => (
          <a key={id} className="card" href={buildServiceHref(service, "new", { template: id })}>
            <h3>{title}</h3>
            <p className="muted">{description}</p>
            <pre aria-hidden="true">{text}</pre>
          </a>
        ))}
      </div>
    </>
  );
}

function FromTemplate({ service, template }: { service: string; template: { id: string; text: string } }) {
  const id = { service, kind: "document", name: "", key: "" } as const;
  const draft = useDraft(createEmptyEntry(id), template);
  const nameInput = draft.name ?? (template.id === "blank" ? "" : template.id);
  const name = nameInput.trim();
  const saved = createEmptyEntry({ ...id, name });
  const nameExists = useDocuments(service, { q: name || undefined }).data?.items.some((entry) => entry.name === name);
  const error = nameExists ? "A document of this name exists. Choose another." : undefined;
  return (
    <RuleEditor
      saved={saved}
      draft={draft}
      disabledReason={name ? error : "Enter a name."}
      header={
        <TextField
          label="Name"
          hint="Identifies the rule in charts, overrides and refusals."
          error={error}
          value={nameInput}
          onChange={draft.rename}
        />
      }
      onSaved={(entry) => replaceRoute(buildDocumentHref(service, entry.name))}
    />
  );
}

export function OverrideEditor({ id }: { id: EntryID }) {
  const now = useNow();
  const rule = useDocuments(id.service, { rule: id.name }).data?.items[0]?.rules?.find((r) => r.name === id.name);
  const form = (
    <>
      <div className="fields">
        <NumberInput path={["rate"]} label="Rate" placeholder="The rule's" hint="0 blocks." />
        <NumberInput path={["burst"]} label="Burst" placeholder="The rule's" />
        <NumberInput path={["concurrency"]} label="Concurrency" placeholder="The rule's" />
        <TextInput path={["starts"]} label="Starts" mono wide placeholder="Now" />
        <TextInput
          path={["expires"]}
          label="Expires"
          mono
          wide
          placeholder="Never"
          hint={`Such as ${new Date(now).toISOString().slice(0, 10)}T23:59:00Z`}
        />
        <TextInput path={["note"]} label="Note" wide />
      </div>
      <CheckboxInput path={["exempt"]} label="Exempt from this rule" />
    </>
  );
  return (
    <EntryLoader id={id}>
      {(saved, draft) => (
        <Editor
          saved={saved}
          draft={draft}
          form={form}
          renderSidebar={(validation) => (
            <Card
              title="What applies, in order"
              hint="The first that has started and not expired is in effect. Grants are added to it."
            >
              <ol className="list">
                <LayerListItems layers={validation?.layers ?? []} />
                {rule && (
                  <li>
                    The rule <a href={buildRuleHref(id.service, id.name)}>{id.name}</a>: {rule.description}
                  </li>
                )}
              </ol>
            </Card>
          )}
        />
      )}
    </EntryLoader>
  );
}

const settingsModes = [
  ["enforce", "enforce"],
  ["shadow", "shadow"],
  ["off", "off"],
] as const;

export function SettingsEditor({ service }: { service: string }) {
  const detail = useService(service).data;
  const form = (
    <>
      <SelectInput
        path={["mode"]}
        label="Mode"
        options={[["", getInheritedValue(detail, "mode") ?? "Default (enforce)"], ...settingsModes]}
        hint="It covers quotas, breakers and shedding."
      />
      <ListInput
        path={["trusted_proxies"]}
        label="Trusted proxies"
        placeholder={getInheritedValue(detail, "trusted_proxies") ?? "None"}
        hint="Such as 10.0.0.0/8. Forwarding headers are accepted only from these addresses; without them, all clients behind a proxy share its key."
      />
      <ListInput
        path={["trusted_callers"]}
        label="Trusted callers"
        placeholder={getInheritedValue(detail, "trusted_callers") ?? "None"}
        hint="Such as 10.1.0.0/16. Requests from these services keep the priority and user cohort that they were given at the edge."
      />
      <TextInput
        path={["client_ip_header"]}
        label="Client IP header"
        mono
        placeholder={getInheritedValue(detail, "client_ip_header") ?? "X-Forwarded-For, X-Real-IP or Forwarded"}
        hint="The header in which the trusted proxies send the client's address. If it is set, no other header is read."
      />
      <TextInput
        path={["jwks_url"]}
        label="JWKS URL"
        mono
        placeholder={getInheritedValue(detail, "jwks_url") ?? "None"}
        hint="The keys that verify tokens. Rules see only verified claims."
      />
      <TextInput
        path={["jwt_issuer"]}
        label="JWT issuer"
        mono
        placeholder={getInheritedValue(detail, "jwt_issuer") ?? "Any"}
        hint="If it is set, a token with another iss has no claims."
      />
      <ListInput
        path={["jwt_audience"]}
        label="JWT audiences"
        placeholder={getInheritedValue(detail, "jwt_audience") ?? "None"}
        hint="A token's aud must have one of these. Without any, a token that has an aud has no claims."
      />
    </>
  );
  const renderSidebar = () => service !== allServices && detail && <EffectiveSettings detail={detail} />;
  return (
    <EntryLoader id={{ service, kind: "settings", name: "", key: "" }}>
      {(saved, draft) => <Editor saved={saved} draft={draft} form={form} renderSidebar={renderSidebar} />}
    </EntryLoader>
  );
}
