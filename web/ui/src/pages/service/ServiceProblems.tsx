import { useService } from "../../api/metrics";
import { parseEntryKey, buildEntryHref, getEntryLabel, buildRuleHref } from "../../lib/names";
import { Notice } from "../../ui/layout";

const maxProblemCount = 5;

/** Lists the rule errors that the control plane or an agent reports, each with a link to its entry. */
export function ServiceProblems({ service }: { service: string }) {
  const problems = useService(service).data?.problems ?? [];
  if (problems.length === 0) return null;
  return (
    <Notice tone="warn">
      <ul>
        {problems.slice(0, maxProblemCount).map(({ key, rule, message }, i) => {
          const entry = key ? parseEntryKey(key) : undefined;
          const link = entry ? (
            <a href={buildEntryHref(entry)}>{getEntryLabel(entry)}</a>
          ) : (
            rule && <a href={buildRuleHref(service, rule)}>{rule}</a>
          );
          return (
            <li key={i}>
              {link && <strong>{link}: </strong>}
              {message}
            </li>
          );
        })}
        {problems.length > maxProblemCount && <li>More errors are listed after these are fixed.</li>}
      </ul>
    </Notice>
  );
}
