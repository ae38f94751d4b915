package rules

import (
	"fmt"
	"slices"

	"go.yaml.in/yaml/v4"

	"github.com/spillway-go/spillway/internal/ruleparse/yamltree"
)

// Documented limits on one document.
const (
	MaxDocumentBytes = yamltree.MaxBytes
	MaxRules         = 10_000

	// maxPatternBytes bounds the compiled size of regular expressions, which can be
	// thousands of times their source size.
	maxPatternBytes = 32 << 20
	maxProblems     = 50
)

// parser collects the problems of one document.
type parser struct {
	problems []Problem
	// problemCount includes duplicates and problems beyond maxProblems.
	problemCount int
	patternBytes int
}

func (p *parser) load(text []byte) []*yaml.Node {
	roots, problem := yamltree.Load(text)
	if problem != nil {
		p.failAt(problem.Line, problem.Column, problem.Message)
	}
	return roots
}

func (p *parser) fail(node *yaml.Node, format string, args ...any) {
	p.failAt(node.Line, node.Column, fmt.Sprintf(format, args...))
}

func (p *parser) failAt(line, column int, message string) {
	p.problemCount++
	problem := Problem{Line: max(line, 1), Column: max(column, 1), Message: message}
	if len(p.problems) < maxProblems && !slices.Contains(p.problems, problem) {
		p.problems = append(p.problems, problem)
	}
}

// limitReached reports whether parsing should stop because of maxProblems or maxPatternBytes.
func (p *parser) limitReached() bool {
	return len(p.problems) >= maxProblems || p.patternBytes > maxPatternBytes
}

func (p *parser) err() error {
	if p.problemCount == 0 {
		return nil
	}
	slices.SortStableFunc(p.problems, func(a, b Problem) int {
		return ifElse(a.Line != b.Line, a.Line-b.Line, a.Column-b.Column)
	})
	if len(p.problems) == maxProblems {
		last := p.problems[maxProblems-1]
		last.Message = fmt.Sprintf("checking stopped after %d problems", maxProblems)
		p.problems = append(p.problems, last)
	}
	return &Error{Problems: p.problems}
}
