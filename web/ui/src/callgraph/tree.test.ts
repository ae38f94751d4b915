import { expect, test } from "vitest";
import { buildCallTrees, type TreeNode } from "./tree";

/** Takes edges such as "ab", and formats each tree as "a(b)". A repeated node has an asterisk. */
function formatTrees(pairs: string) {
  const edges = pairs
    .split(" ")
    .map(([caller = "", callee = ""]) => ({ caller, callee, calls: 1, rejected: 0, withheld: 0 }));
  const nodes = [...new Set(edges.flatMap(({ caller, callee }) => [caller, callee]))]
    .sort()
    .map((name) => ({ name, agents: 1, requests: 1, shed: 0, role: "none" as const }));
  const formatTree = ({ node, children, isRepeated }: TreeNode): string =>
    node.name + (isRepeated ? "*" : "") + (children.length > 0 ? `(${children.map(formatTree).join(" ")})` : "");
  return buildCallTrees({ nodes, edges }).map(formatTree).join(" ");
}

test.for([
  ["a chain", "ab bc", "a(b(c))"],
  ["a shared callee is expanded at its least depth", "ab ac bc cd", "a(b(c*) c(d))"],
  ["two roots", "ac bc cd", "a(c(d)) b(c*)"],
  ["a cycle", "bc cb ba", "b(c(b*) a)"],
  ["a service that calls itself", "aa", "a(a*)"],
] as const)("%s", ([, pairs, expected]) => {
  expect(formatTrees(pairs)).toBe(expected);
});
