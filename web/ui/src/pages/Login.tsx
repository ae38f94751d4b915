import { useMutation } from "@tanstack/react-query";
import { useEffect, useState } from "react";
import { describeEndedSession, logIn, useSession } from "../api/session";
import { beginSSO, finishSSO } from "../api/sso";
import { useTitle } from "../lib/hooks";
import { replaceRoute, useRoute } from "../lib/route";
import { Brand } from "../shell/Brand";
import { Button, TextField } from "../ui/controls";
import { Notice } from "../ui/layout";

interface Props {
  /** The identity provider's response, if the browser has just returned from it. */
  ssoResult?: URLSearchParams;
  onSSOResultUsed: () => void;
}

export function Login({ ssoResult, onSSOResultUsed }: Props) {
  useTitle("Log in");
  const session = useSession().data;
  const hasSSO = session?.sso;
  const endedMessage = describeEndedSession(session);
  const [token, setToken] = useState("");
  const { mutate, error, isIdle, isPending } = useMutation({ mutationFn: (attempt: () => Promise<void>) => attempt() });
  const code = useRoute().params.get("code");
  useEffect(() => {
    if (!code) return;
    replaceRoute("#/");
    mutate(() => logIn({ code }));
  }, [code, mutate]);
  useEffect(() => {
    if (!ssoResult) return;
    mutate(() => finishSSO(ssoResult).finally(onSSOResultUsed));
  }, [ssoResult, onSSOResultUsed, mutate]);

  return (
    <main className="login stack">
      <Brand />
      <form
        className="card stack"
        onSubmit={(event) => {
          event.preventDefault();
          mutate(() => logIn({ token: token.trim() }));
        }}
      >
        <h1>Log in</h1>
        {error && <Notice tone="bad">{error.message}</Notice>}
        {endedMessage && isIdle && <Notice tone="info">{endedMessage}</Notice>}
        {hasSSO && (
          <Button kind="primary" autoFocus disabled={isPending} onClick={() => mutate(beginSSO)}>
            Log in with single sign-on
          </Button>
        )}
        <TextField
          label="Token"
          type="password"
          autoComplete="current-password"
          autoFocus={!hasSSO}
          required
          value={token}
          onChange={setToken}
        />
        <Button type="submit" kind={hasSSO ? undefined : "primary"} disabled={isPending}>
          Log in
        </Button>
      </form>
      {!hasSSO && (
        <p className="muted">
          No token? Open the login link that the control plane printed when it started, or ask an admin to create one.
        </p>
      )}
    </main>
  );
}
