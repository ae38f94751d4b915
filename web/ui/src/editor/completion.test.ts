import { expect, test } from "vitest";
import { getSuggestions, type JSONSchema } from "./completion";

const schema: JSONSchema = {
  oneOf: [{ $ref: "#/$defs/rule" }, { items: { $ref: "#/$defs/rule" } }],
  $defs: {
    rule: {
      properties: {
        mode: { enum: ["enforce", "shadow"] },
        overrides: { items: { properties: { when: {}, exempt: { type: "boolean" } } } },
      },
    },
  },
};

test.each([
  ["", ["mode", "overrides"]],
  ["- mode: off\n  ov", ["mode", "overrides"]],
  ["mode: sh", ["enforce", "shadow"]],
  ["overrides:\n  - ", ["when", "exempt"]],
  ["overrides:\n- when: x\n  exempt: ", ["true", "false"]],
  ["- overrides:\n    - when: x\n- m", ["mode", "overrides"]],
  ["# mo", []],
])("after %j", (before, labels) => {
  expect(getSuggestions(schema, before).options.map((option) => option.label)).toEqual(labels);
});
