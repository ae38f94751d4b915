package rules

import (
	"errors"

	"github.com/spillway-go/spillway/internal/rules"
)

// Problem is one validation error in a document.
type Problem struct {
	// Line and Column are 1-based.
	Line   int `json:"line"`
	Column int `json:"column"`
	// Message states the cause and, where possible, a correction.
	Message string `json:"message"`
}

// String returns the position and the message.
func (p Problem) String() string { return rules.Problem(p).String() }

// Error is returned by [Parse] and [ParseOverride] for an invalid document.
type Error struct {
	// Problems has at least one element, and is sorted by position.
	Problems []Problem
}

// Error returns one line per problem.
func (e *Error) Error() string {
	var invalid rules.Error
	for _, problem := range e.Problems {
		invalid.Problems = append(invalid.Problems, rules.Problem(problem))
	}
	return invalid.Error()
}

func newError(err error) error {
	invalid, ok := errors.AsType[*rules.Error](err)
	if !ok {
		return err
	}
	converted := new(Error)
	for _, problem := range invalid.Problems {
		converted.Problems = append(converted.Problems, Problem(problem))
	}
	return converted
}
