import { useId, type ReactNode } from "react";
import { useTitle } from "../lib/hooks";
import { Icon } from "./Icon";

export type Tone = "good" | "warn" | "bad" | "info" | "plain";

interface TitleProps {
  title: string;
  hint?: ReactNode;
  actions?: ReactNode;
  children?: ReactNode;
}

export function Page({ title, hint, actions, children }: TitleProps) {
  useTitle(title);
  return (
    <>
      <header className="page-head">
        <div>
          <h1>{title}</h1>
          {hint && <p>{hint}</p>}
        </div>
        {actions && <div className="row">{actions}</div>}
      </header>
      {children}
    </>
  );
}

export function Card({ title, hint, actions, children }: TitleProps) {
  const id = useId();
  return (
    <section className="card" aria-labelledby={id}>
      <header>
        <div>
          <h2 id={id}>{title}</h2>
          {hint && <p>{hint}</p>}
        </div>
        {actions && <div className="row">{actions}</div>}
      </header>
      {children}
    </section>
  );
}

/** Explains why a view is empty, and offers the next action. */
export function EmptyState({ title, hint, actions }: Omit<TitleProps, "children">) {
  return (
    <div className="empty">
      <strong>{title}</strong>
      <p>{hint}</p>
      {actions}
    </div>
  );
}

export function Badge({ tone, children }: { tone: Tone; children: ReactNode }) {
  return <span className={`badge ${tone}`}>{children}</span>;
}

const noticeIcons = { good: "check", warn: "alert", bad: "alert", info: "info", plain: "info" } as const;

export function Notice({ tone, actions, children }: { tone: Tone; actions?: ReactNode; children: ReactNode }) {
  return (
    <div className={`notice ${tone}`} role={tone === "bad" ? "alert" : "status"}>
      <Icon name={noticeIcons[tone]} />
      <div>{children}</div>
      {actions && <div className="row">{actions}</div>}
    </div>
  );
}

export function Swatch({ color, dashed }: { color: string; dashed?: boolean }) {
  return <span className={dashed ? "swatch dashed" : "swatch"} style={{ color }} />;
}

export function Stat({ label, value, unit, color }: { label: string; value: string; unit?: string; color?: string }) {
  return (
    <div className="stat">
      <dt>
        {color && <Swatch color={color} />}
        {label}
      </dt>
      <dd>
        {value}
        {unit && <small>{unit}</small>}
      </dd>
    </div>
  );
}
