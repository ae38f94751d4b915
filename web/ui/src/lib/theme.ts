import { createStore } from "./store";

type Theme = "light" | "dark";

const storageKey = "spillway.v1.theme";
const systemDark = matchMedia("(prefers-color-scheme: dark)");
const getSystemTheme = (): Theme => (systemDark.matches ? "dark" : "light");
const theme = createStore<Theme>("light");

function applyTheme() {
  const storedTheme = localStorage.getItem(storageKey);
  const next = storedTheme === "light" || storedTheme === "dark" ? storedTheme : getSystemTheme();
  document.documentElement.dataset.theme = next;
  theme.set(next);
}
applyTheme();
systemDark.addEventListener("change", applyTheme);

export const useTheme = theme.useValue;

/** Switches the theme. Selecting the system theme clears the stored preference. */
export function toggleTheme() {
  const next = theme.get() === "dark" ? "light" : "dark";
  if (next === getSystemTheme()) localStorage.removeItem(storageKey);
  else localStorage.setItem(storageKey, next);
  applyTheme();
}
