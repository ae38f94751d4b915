// Suggests fields and values from the server's JSON Schema. The context comes from
// indentation, because incomplete YAML usually fails to parse.

export interface JSONSchema {
  $ref?: string;
  $defs?: Record<string, JSONSchema>;
  description?: string;
  type?: string | string[];
  enum?: unknown[];
  properties?: Record<string, JSONSchema>;
  items?: JSONSchema;
  then?: JSONSchema;
  else?: JSONSchema;
  oneOf?: JSONSchema[];
  anyOf?: JSONSchema[];
  allOf?: JSONSchema[];
}

export interface Suggestion {
  label: string;
  apply?: string;
  info?: string;
}

/** Returns schema and, recursively, its $ref target, its alternatives and its item schema. */
function expandSchema(root: JSONSchema, schema: JSONSchema | undefined): JSONSchema[] {
  if (!schema) return [];
  const referenced = schema.$ref ? root.$defs?.[schema.$ref.replace("#/$defs/", "")] : undefined;
  const parts = [
    referenced,
    schema.items,
    schema.then,
    schema.else,
    ...(schema.oneOf ?? []),
    ...(schema.anyOf ?? []),
    ...(schema.allOf ?? []),
  ];
  return [schema, ...parts.flatMap((part) => expandSchema(root, part))];
}

const fieldLine = /^([ -]*)([\w-]+):/;

/** The fields that enclose a field at this indentation, outermost first. */
function findParentFields(linesAbove: string[], indent: number): string[] {
  const parents: string[] = [];
  for (const line of linesAbove.toReversed()) {
    const [, indentation, field] = fieldLine.exec(line) ?? [];
    if (indentation === undefined || field === undefined || indentation.length >= indent) continue;
    parents.unshift(field);
    indent = indentation.length;
  }
  return parents;
}

/** Returns the completions for the text before the cursor, and the prefix that they replace. */
export function getSuggestions(
  root: JSONSchema,
  before: string,
  basePath: string[] = [],
): { prefix: string; options: Suggestion[] } {
  const lines = before.split("\n");
  const match = /^( *(?:- +)*)(?:([\w-]+): +(?:\[(?:\w+, *)*)?)?(\w*)$/.exec(lines.pop() ?? "");
  if (!match) return { prefix: "", options: [] };
  const [, indentation = "", field, prefix = ""] = match;
  const path = [...basePath, ...findParentFields(lines, indentation.length), ...(field ? [field] : [])];
  const schemas = path.reduce(
    (found, name) => found.flatMap((schema) => expandSchema(root, schema.properties?.[name])),
    expandSchema(root, root),
  );

  const values = schemas
    .flatMap((schema) => schema.enum ?? (schema.type === "boolean" ? [true, false] : []))
    .map((value) => ({ label: String(value) }));
  const fields = schemas.flatMap((schema) =>
    Object.entries(schema.properties ?? {}).map(([name, property]) => ({
      label: name,
      apply: `${name}: `,
      info: expandSchema(root, property).find((s) => s.description)?.description,
    })),
  );
  const options: Suggestion[] = field ? values : [...fields, ...values];
  return { prefix, options: [...new Map(options.map((option) => [option.label, option])).values()] };
}
