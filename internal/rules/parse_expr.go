package rules

import (
	"errors"
	"strings"

	"github.com/spillway-go/spillway/internal/ruleparse/expr"
)

var errStatusTooEarly = errors.New("response.status is not known until the handler has run, so only count_when can test it")

func (c *Condition) patternBytes() int { return c.compiled.PatternBytes }

func (c *Cost) patternBytes() int {
	if c.formula == nil {
		return 0
	}
	return c.formula.PatternBytes
}

func parseCondition(text string) (*Condition, error) {
	c := &Condition{source: text}
	var err error
	c.compiled, err = expr.CompileCondition(text, c.refs.resolve)
	return c, err
}

func parseRequestCondition(text string) (*Condition, error) {
	c, err := parseCondition(text)
	if err == nil && c.refs.status {
		err = errStatusTooEarly
	}
	return c, err
}

func parseCountWhen(text string) (*Condition, error) {
	c, err := parseCondition(text)
	if err == nil && !c.refs.status {
		err = errors.New("it must test response.status, as in response.status == 401; a test of the request alone belongs in match.when")
	}
	return c, err
}

func parseCost(text string) (*Cost, error) {
	c := &Cost{source: text}
	var err error
	if decimalPattern.MatchString(text) || groupedDigitsPattern.MatchString(text) || strings.EqualFold(strings.TrimLeft(text, "."), "nan") {
		c.fixed, err = parseAmount(text)
		return c, err
	}
	if c.formula, err = expr.CompileCharge(text, c.refs.resolve); err == nil && c.refs.status {
		err = errStatusTooEarly
	}
	return c, err
}
