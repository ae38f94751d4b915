import { useMutation } from "@tanstack/react-query";
import { useState } from "react";
import { api, unwrapResponse, type Schemas } from "../../api/client";
import { useService } from "../../api/metrics";
import { setParams, useRoute } from "../../lib/route";
import { Button, SelectField, TextField } from "../../ui/controls";
import { Dialog } from "../../ui/Dialog";
import { Card, EmptyState, Notice } from "../../ui/layout";
import { ExplanationView } from "./ExplanationView";
import { parseClaims, parsePairs } from "./parseRequest";

const methods = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"].map((method) => [method, method] as const);

function useExplainForm(service: string, draft?: Schemas["Draft"]) {
  const { params } = useRoute();
  const [inputs, setInputs] = useState({
    method: params.get("method") ?? "GET",
    url: params.get("url") ?? "/",
    ip: params.get("ip") ?? "203.0.113.7",
    headers: "",
    jwt: "",
    attrs: "",
    country: "",
    body: "",
  });
  const revision = useService(service).data?.revision;
  const explain = useMutation({
    onMutate: () => ({ revision }),
    mutationFn() {
      const { method, body } = inputs;
      const [url, ip] = [inputs.url.trim(), inputs.ip.trim()];
      // The other fields may contain credentials, so they are omitted from the URL.
      if (!draft) setParams({ method, url, ip });
      const request = {
        method,
        url,
        ip,
        body,
        draft,
        ask_agents: true,
        country: inputs.country.trim(),
        jwt: parseClaims(inputs.jwt),
        headers: parsePairs("Headers", inputs.headers),
        attrs: parsePairs("Attributes", inputs.attrs),
      };
      return unwrapResponse(api.POST("/services/{service}/explain", { params: { path: { service } }, body: request }));
    },
  });
  const bindField = (name: keyof typeof inputs) => ({
    value: inputs[name],
    onChange(value: string) {
      setInputs({ ...inputs, [name]: value });
      // The answer, or a response that is still pending, is for the previous input.
      explain.reset();
    },
  });
  const fields = (
    <>
      <div className="request-line">
        <SelectField label="Method" options={methods} {...bindField("method")} />
        <TextField label="Path or URL" mono required {...bindField("url")} />
      </div>
      <TextField
        label="Client address"
        mono
        hint="The address that connects. For a trusted proxy, add its forwarding header."
        {...bindField("ip")}
      />
      <TextField
        label="Headers"
        mono
        rows={2}
        placeholder="x-priority: high"
        hint="One on each line. An agent verifies a token in Authorization."
        {...bindField("headers")}
      />
      <TextField
        label="JWT claims"
        mono
        placeholder={'{"sub": "alice"}'}
        hint="Treated as verified, in place of a token."
        {...bindField("jwt")}
      />
      <details className="section">
        <summary>
          More<span>Body, country and attributes</span>
        </summary>
        <div className="stack">
          <TextField label="Body" mono rows={2} {...bindField("body")} />
          <TextField label="Country" placeholder="DE" {...bindField("country")} />
          <TextField
            label="Attributes"
            mono
            rows={2}
            placeholder="tenant: acme"
            hint="Attributes that the application sets. One on each line."
            {...bindField("attrs")}
          />
        </div>
      </details>
    </>
  );
  const answer = explain.data && (
    <>
      {explain.context?.revision !== revision && (
        <Notice tone="warn">A rule, an override or a setting has changed since this answer. Try it again.</Notice>
      )}
      <ExplanationView service={service} explanation={explain.data} />
    </>
  );
  return { fields, explain, answer };
}

export function ExplainPage({ service }: { service: string }) {
  const { fields, explain, answer } = useExplainForm(service);
  return (
    <div className="editor reversed">
      <Card title="Request" hint="The agents evaluate it. It reaches no handler, and consumes no quota.">
        <form
          className="stack"
          onSubmit={(event) => {
            event.preventDefault();
            explain.mutate();
          }}
        >
          {fields}
          <div>
            <Button type="submit" kind="primary">
              Try it
            </Button>
          </div>
        </form>
      </Card>
      <div className="stack">
        {explain.error && <Notice tone="bad">{explain.error.message}</Notice>}
        {explain.isPending && <Notice tone="plain">Asking the agents…</Notice>}
        {answer}
        {explain.isIdle && (
          <div className="card">
            <EmptyState
              title="See which rules apply to a request"
              hint="Describe a request to see which rules match it, clause by clause, the key that it gets and the limit that applies."
            />
          </div>
        )}
      </div>
    </div>
  );
}

/** Explains a request using draft instead of the saved document. */
export function ExplainDialog({
  service,
  draft,
  onClose,
}: {
  service: string;
  draft: Schemas["Draft"];
  onClose: () => void;
}) {
  const { fields, explain, answer } = useExplainForm(service, draft);
  return (
    <Dialog
      wide
      title="Try a request"
      onClose={onClose}
      status={explain}
      action={{ label: "Try it", run: explain.mutate }}
    >
      {fields}
      {answer}
    </Dialog>
  );
}
