import type { Schemas } from "../api/client";

export type GraphNode = Schemas["GraphNode"];
export type GraphEdge = Schemas["GraphEdge"];

export interface TreeNode {
  node: GraphNode;
  /** The calls from the parent. A root has none. */
  edge?: GraphEdge;
  children: TreeNode[];
  /** The node's own calls are listed at another of its positions. */
  isRepeated: boolean;
}

/**
 * Converts the graph to trees, in which every edge appears once. A node with several callers is expanded at its
 * least depth. The roots are the nodes that nothing calls, and one node of each cycle that those do not reach.
 */
export function buildCallTrees({ nodes, edges }: Schemas["CallGraph"]): TreeNode[] {
  const nodesByName = new Map(nodes.map((node) => [node.name, node]));
  const edgesByCaller = Map.groupBy(edges, ({ caller }) => caller);
  const callees = new Set(edges.map(({ callee }) => callee));
  const expanded = new Set<string>();
  const expandTree = (rootNode: GraphNode) => {
    const root: TreeNode = { node: rootNode, children: [], isRepeated: false };
    const queue = [root];
    for (const parent of queue) {
      const outgoing = edgesByCaller.get(parent.node.name) ?? [];
      parent.isRepeated = expanded.has(parent.node.name) && outgoing.length > 0;
      expanded.add(parent.node.name);
      for (const edge of parent.isRepeated ? [] : outgoing) {
        const node = nodesByName.get(edge.callee);
        if (node) parent.children.push({ node, edge, children: [], isRepeated: false });
      }
      queue.push(...parent.children);
    }
    return root;
  };
  const roots = nodes.filter(({ name }) => !callees.has(name)).map(expandTree);
  for (const node of nodes) if (!expanded.has(node.name) && edgesByCaller.has(node.name)) roots.push(expandTree(node));
  return roots;
}

/** Keeps the nodes that have a part in the shedding, and the calls between them. */
export function selectShedding({ nodes, edges }: Schemas["CallGraph"]): Schemas["CallGraph"] {
  const selected = nodes.filter(({ role }) => role !== "none");
  const names = new Set(selected.map(({ name }) => name));
  return { nodes: selected, edges: edges.filter(({ caller, callee }) => names.has(caller) && names.has(callee)) };
}
