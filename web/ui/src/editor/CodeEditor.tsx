import { autocompletion, type CompletionContext } from "@codemirror/autocomplete";
import { defaultKeymap, history, historyKeymap } from "@codemirror/commands";
import { yaml } from "@codemirror/lang-yaml";
import { HighlightStyle, syntaxHighlighting } from "@codemirror/language";
import { lintGutter, lintKeymap, setDiagnostics, type Diagnostic } from "@codemirror/lint";
import { Annotation, EditorState, Transaction, type Text } from "@codemirror/state";
import { EditorView, keymap, lineNumbers } from "@codemirror/view";
import { tags } from "@lezer/highlight";
import { useQuery } from "@tanstack/react-query";
import { useEffect, useEffectEvent, useLayoutEffect, useRef } from "react";
import { api, unwrapResponse, type Schemas } from "../api/client";
import { getSuggestions, type JSONSchema } from "./completion";

interface Props {
  text: string;
  onChange: (text: string) => void;
  /** Undefined during validation. The previous diagnostics then remain, mapped through the edits. */
  problems?: Schemas["Problem"][];
  readOnly: boolean;
  kind: Schemas["Kind"];
}

const theme = [
  EditorView.theme({
    "&": { fontSize: "13px" },
    "&.cm-focused": { outline: "none" },
    ".cm-scroller": { fontFamily: "var(--mono)", lineHeight: "1.7" },
    ".cm-content": { minHeight: "338px", padding: "10px 0", caretColor: "var(--text) !important" },
    ".cm-gutters": { background: "none", border: "none", color: "var(--muted)", paddingLeft: "6px" },
    ".cm-tooltip, .cm-panels": {
      background: "var(--surface)",
      color: "var(--text)",
      border: "1px solid var(--line-strong)",
      borderRadius: "6px",
    },
    ".cm-tooltip.cm-tooltip-autocomplete > ul": { fontFamily: "var(--mono)" },
    ".cm-tooltip-autocomplete ul li[aria-selected]": { background: "var(--accent)", color: "var(--on-accent)" },
    ".cm-lintRange-error": { backgroundColor: "color-mix(in srgb, var(--bad) 12%, transparent)" },
  }),
  syntaxHighlighting(
    HighlightStyle.define([
      { tag: tags.propertyName, color: "var(--accent)" },
      { tag: tags.string, color: "var(--warn)" },
      { tag: [tags.comment, tags.punctuation, tags.meta], color: "var(--muted)" },
    ]),
  ),
];

/** Annotates a transaction that comes from the text prop rather than from user input. */
const externalChange = Annotation.define<boolean>();

export function CodeEditor({ text, onChange, problems, readOnly, kind }: Props) {
  const container = useRef<HTMLDivElement>(null);
  const view = useRef<EditorView>(null);
  const schema = useQuery({
    queryKey: ["rule-schema"],
    queryFn: () => unwrapResponse(api.GET("/rule-schema")),
    staleTime: Infinity,
  }).data as JSONSchema | undefined;

  const handleDocumentChange = useEffectEvent((doc: Text) =>
    onChange(doc.sliceString(0, doc.length, text.includes("\r\n") ? "\r\n" : "\n")),
  );
  const getCompletions = useEffectEvent(({ state, pos, explicit }: CompletionContext) => {
    if (!schema || kind === "settings") return null;
    const before = state.sliceDoc(0, pos);
    const { prefix, options } = getSuggestions(schema, before, kind === "override" ? ["overrides"] : []);
    return prefix || explicit || before.endsWith(": ")
      ? { from: pos - prefix.length, options, validFor: /^\w*$/ }
      : null;
  });
  const getCurrentText = useEffectEvent(() => text);

  useLayoutEffect(() => {
    if (!container.current) return;
    // In a shadow root CodeMirror needs no <style> element, which the content security policy forbids.
    const root = container.current.shadowRoot ?? container.current.attachShadow({ mode: "open" });
    const editorView = new EditorView({
      root,
      parent: root,
      doc: getCurrentText(),
      extensions: [
        theme,
        yaml(),
        history(),
        lineNumbers(),
        lintGutter(),
        autocompletion({ override: [(context) => getCompletions(context)], icons: false }),
        keymap.of([...defaultKeymap, ...historyKeymap, ...lintKeymap]),
        EditorView.lineWrapping,
        EditorState.readOnly.of(readOnly),
        EditorView.contentAttributes.of({ "aria-label": "YAML" }),
        EditorView.updateListener.of((update) => {
          if (update.docChanged && !update.transactions.some((t) => t.annotation(externalChange)))
            handleDocumentChange(update.state.doc);
        }),
      ],
    });
    view.current = editorView;
    return () => editorView.destroy();
  }, [readOnly]);

  useLayoutEffect(() => {
    const editor = view.current;
    if (!editor || editor.state.doc.eq(editor.state.toText(text))) return;
    editor.dispatch({
      changes: { from: 0, to: editor.state.doc.length, insert: text },
      annotations: [externalChange.of(true), Transaction.addToHistory.of(false)],
    });
  }, [text]);

  useEffect(() => {
    const editor = view.current;
    if (editor && problems)
      editor.dispatch(
        setDiagnostics(
          editor.state,
          problems.map((problem) => createDiagnostic(editor.state.doc, problem)),
        ),
      );
  }, [problems]);

  return (
    <div className="stack tight">
      <div ref={container} className="code" />
      {!readOnly && kind !== "settings" && (
        <small className="muted">Ctrl+Space suggests fields and values. F8 goes to the next error.</small>
      )}
    </div>
  );
}

function createDiagnostic(doc: Text, { line, column, message }: Schemas["Problem"]): Diagnostic {
  const documentLine = doc.line(Math.min(Math.max(line, 1), doc.lines));
  const from = Math.min(documentLine.from + Math.max(column - 1, 0), documentLine.to);
  const word = /^[^\s:,]*/.exec(doc.sliceString(from, documentLine.to))?.[0] ?? "";
  return { from, to: from + word.length, severity: "error", message };
}
