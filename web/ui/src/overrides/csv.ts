/**
 * Rows as CSV. A spreadsheet runs a cell that starts like a formula, and keys
 * come from clients, so such a cell gets the apostrophe that marks it as text.
 */
export function toCSV(rows: string[][]): string {
  const escapeCell = (text: string) => `"${text.replace(/^(?=\s*[=+\-@]|[\t\r])/, "'").replaceAll('"', '""')}"`;
  return rows.map((row) => `${row.map(escapeCell).join(",")}\r\n`).join("");
}
