import { createStore } from "../lib/store";
import { Icon } from "./Icon";

const currentToast = createStore<{ text: string } | null>(null);

/** Displays text as a confirmation for 5 seconds. */
export function showToast(text: string) {
  const message = { text };
  currentToast.set(message);
  setTimeout(() => {
    if (currentToast.get() === message) currentToast.set(null);
  }, 5000);
}

export function Toasts() {
  const message = currentToast.useValue();
  return (
    <div className="toasts" role="status">
      {message && (
        <p>
          <Icon name="check" />
          {message.text}
        </p>
      )}
    </div>
  );
}
