package yamltree

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v4"
)

// needsQuotes matches rule values that YAML parses as its own syntax. Each group
// captures a field name.
var needsQuotes = regexp.MustCompile(strings.Join([]string{
	`\b(key|tenant): +\{[^}]*\}[^\s,}]`,                   // key: {ip}:{path}
	`[{,] *(key|tenant|path): +[^\s"'{,][^\s,]*\{`,        // {path: /users/{id}}
	`[{,] *(when|count_when|cost): +[^"'][^,]*\[`,         // {when: ip in ["::1"]}
	`\b(when|count_when|cost): +[!"'].*["')] *[^\s"',}#]`, // when: "a" in jwt.roles
	`\b(when|count_when|cost): +[^\s"'].* \? .* : `,       // cost: a ? 1 : 2
	`\b(host): +\*`, // host: *.example.com
}, "|"))

// explainSyntaxError returns the position and cause of err, which came from loading text.
func explainSyntaxError(err error, text []byte) (line, column int, message string) {
	syntax, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return 1, 1, "not valid YAML or JSON: " + err.Error()
	}
	line, column = syntax.Mark.Line, syntax.Mark.Column
	if line == 0 { // an encoding error has only a byte offset
		before := text[:min(syntax.Mark.Index, len(text))]
		line, column = bytes.Count(before, []byte("\n"))+1, len(before)-bytes.LastIndexByte(before, '\n')
	}
	lineText := lineOf(text, line)
	message = "not valid YAML or JSON: " + syntax.Message
	switch {
	case syntax.Stage == yaml.ReaderStage:
		message = "the text cannot be read (" + syntax.Message + "): save it as UTF-8"
	case strings.HasPrefix(lineText, "```"):
		message = "this line is a Markdown fence: remove it"
	case needsQuotes.MatchString(lineText):
		field := strings.Join(needsQuotes.FindStringSubmatch(lineText)[1:], "")
		message = fmt.Sprintf("YAML parses part of the value of %s as its own syntax: put the whole value in single quotes", field)
	case strings.Contains(syntax.Message, "tab") || strings.Contains(leadingIndent(lineText), "\t") && !strings.Contains(syntax.ContextMsg, "flow"):
		message = "a tab is used to indent, which YAML forbids: indent with spaces"
	case strings.Contains(syntax.Message, "could not find expected ':'") && !strings.Contains(lineOf(text, syntax.ContextMark.Line), "\u00a0"):
		return syntax.ContextMark.Line, syntax.ContextMark.Column, `this line is not of the form "field: value": put a space after the colon`
	case strings.Contains(syntax.Message, "mapping values are not allowed"):
		message += `: check this line's indentation and the space after each colon, and quote a value that contains ": "`
	case syntax.ContextMsg != "" && syntax.ContextMark.Line > 0:
		message += fmt.Sprintf(" (%s from line %d): check the indentation, quotes and brackets", syntax.ContextMsg, syntax.ContextMark.Line)
	}
	// These two mistakes parse as plain text, so the scanner reports them as late as
	// the next line or, at the start of the text, at its first colon.
	for _, candidate := range []int{line - 1, line, 1} {
		lineText := lineOf(text, candidate)
		switch {
		case strings.Contains(lineText, ":\u00a0") || strings.Contains(leadingIndent(lineText), "\u00a0"):
			return candidate, 1, "this line has a no-break space, as text pasted from a web page may: use ordinary spaces"
		case strings.HasPrefix(strings.TrimSpace(lineText), "//"):
			return candidate, 1, "// does not start a comment: use #"
		}
	}
	return line, column, message
}

func leadingIndent(line string) string {
	return line[:len(line)-len(strings.TrimLeft(line, " \t\u00a0-"))]
}

func lineOf(text []byte, number int) string {
	for line := range bytes.Lines(text) {
		number--
		if number == 0 {
			return string(line)
		}
	}
	return ""
}
