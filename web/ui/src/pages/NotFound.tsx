import { EmptyState } from "../ui/layout";

export function NotFound({
  hint = "The URL may be incomplete, or your token may not have access to this page.",
}: {
  hint?: string;
}) {
  return (
    <div className="card">
      <EmptyState
        title="Page not found"
        hint={hint}
        actions={
          <a className="button" href="#/">
            Go to the overview
          </a>
        }
      />
    </div>
  );
}
