import { formatCount, formatQuantity } from "../lib/format";
import { useParam } from "../lib/route";
import { Button } from "./controls";

const collapsedLimit = 5;
/** The most items that the API returns. */
export const maxRowLimit = 1000;

/** Returns how many rows the list with this name shows. The URL records which list is expanded. */
export function useRowLimit(list: string) {
  return useParam("expand")[0] === list ? maxRowLimit : collapsedLimit;
}

/** Expands or collapses a list of total rows, each of which is a noun. */
export function RowLimitToggle({ list, total, noun }: { list: string; total: number; noun: string }) {
  const [expandedList, setExpandedList] = useParam("expand");
  const isExpanded = expandedList === list;
  if (total <= collapsedLimit) return null;
  const expandedCount = total > maxRowLimit ? `${formatCount(maxRowLimit)} of` : "all";
  return (
    <Button small repeatable aria-expanded={isExpanded} onClick={() => setExpandedList(isExpanded ? "" : list)}>
      {isExpanded ? `Show the first ${collapsedLimit}` : `Show ${expandedCount} ${formatQuantity(total, noun)}`}
    </Button>
  );
}
