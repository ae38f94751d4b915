package rules

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/spillway-go/spillway/internal/ruleparse/spelling"
)

// Problem is one validation error in a document.
type Problem struct {
	// Line and Column count from 1.
	Line   int `json:"line"`
	Column int `json:"column"`
	// Message states the cause and, where possible, a correction.
	Message string `json:"message"`
}

// String returns the position and the message.
func (p Problem) String() string {
	return fmt.Sprintf("line %d, column %d: %s", p.Line, p.Column, p.Message)
}

// Error is returned by [Parse], [ParseOverride], [ParseSettings] and
// [Rule.CheckOverride] for an invalid document.
type Error struct {
	// Problems are in the order of the text. There is at least one.
	Problems []Problem
}

// Error returns one line per problem.
func (e *Error) Error() string {
	lines := make([]string, len(e.Problems))
	for i, p := range e.Problems {
		lines[i] = p.String()
	}
	return strings.Join(lines, "\n")
}

// quote quotes user input for an error message, and truncates it if it is long.
func quote(text string) string {
	const maxLength = 80
	if short := fmt.Sprintf("%.*s", maxLength, text); len(short) < len(text) {
		text = short + "…"
	}
	return strconv.Quote(text)
}

// suggest returns a hint with the closest choice, or with all choices if none is close.
func suggest(word string, choices []string) string {
	if suggestion := spelling.Closest(word, choices); suggestion != "" {
		return fmt.Sprintf("did you mean %q?", suggestion)
	}
	return "use " + orList(choices)
}

func orList(words []string) string { return joinWords(words, " or ") }

func joinWords(words []string, conjunction string) string {
	if len(words) < 2 {
		return strings.Join(words, "")
	}
	last := len(words) - 1
	return strings.Join(words[:last], ", ") + conjunction + words[last]
}
