/** Parses lines of the form "name: value" or "name=value". label prefixes the error messages. */
export function parsePairs(label: string, text: string): Record<string, string> {
  const lines = text
    .split("\n")
    .map((line) => line.trim())
    .filter(Boolean);
  const pairs = new Map<string, string>();
  for (const line of lines) {
    const [, name, value = ""] = /^([^\s:=]+)\s*[:=]\s*(.*)$/.exec(line) ?? [];
    if (!name) throw new Error(`${label}: line "${line}" is invalid; expected name: value.`);
    if (pairs.has(name)) throw new Error(`${label}: ${name} is given twice. Keep one line for it.`);
    pairs.set(name, value);
  }
  return Object.fromEntries(pairs);
}

export function parseClaims(text: string): Record<string, unknown> | undefined {
  if (!text.trim()) return undefined;
  const errorMessage = 'JWT claims: write a JSON object, such as {"sub": "alice"}.';
  if (!text.trim().startsWith("{")) throw new Error(errorMessage);
  try {
    return JSON.parse(text) as Record<string, unknown>;
  } catch (cause) {
    throw new Error(errorMessage, { cause });
  }
}
