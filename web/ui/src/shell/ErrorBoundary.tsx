import { Component, type ReactNode } from "react";
import { Button } from "../ui/controls";
import { Notice } from "../ui/layout";

/** Catches a page's render error, such as a chunk load failure after an upgrade, so that navigation still works. */
export class ErrorBoundary extends Component<{ page: string; children: ReactNode }, { error?: Error }> {
  override state: { error?: Error } = {};

  static getDerivedStateFromError(error: Error) {
    return { error };
  }

  override componentDidUpdate(previous: { page: string }) {
    if (this.state.error && previous.page !== this.props.page) this.setState({ error: undefined });
  }

  override render() {
    if (!this.state.error) return this.props.children;
    return (
      <Notice
        tone="bad"
        actions={
          <Button small onClick={() => location.reload()}>
            Reload
          </Button>
        }
      >
        This page could not be shown: {this.state.error.message}. Reloading keeps your drafts.
      </Notice>
    );
  }
}
