import type { Schemas } from "../api/client";

export const formatProblem = ({ line, column, message }: Schemas["Problem"]) =>
  line > 0 ? `Line ${line}, column ${column}: ${message}` : message;

export function Problems({ problems = [] }: { problems?: Schemas["Problem"][] }) {
  return (
    <ul>
      {problems.map((problem, i) => (
        <li key={i}>{formatProblem(problem)}</li>
      ))}
    </ul>
  );
}
