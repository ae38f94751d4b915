package expr

import (
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/expr-lang/expr/ast"
)

// kind is the static type of a node.
type kind string

const (
	unsupported kind = ""
	textual     kind = "text"
	numeric     kind = "a number"
	logical     kind = "a condition"
	// dynamic values are text that may be read as a number or as true or false.
	dynamic kind = "an attribute"
)

type (
	textFunc[E any]   = func(E) (string, bool)
	numberFunc[E any] = func(E) (float64, bool)
)

// maxExactInteger is the largest integer that a float64 distinguishes from adjacent integers.
const maxExactInteger = 1<<53 - 1

var textFunctions = map[string]func(string) string{
	"lower": strings.ToLower,
	"upper": strings.ToUpper,
	"trim":  strings.TrimSpace,
}

var numberFunctions = map[string]func(float64) float64{
	"int":   math.Trunc,
	"float": func(x float64) float64 { return x },
	"ceil":  math.Ceil,
	"floor": math.Floor,
}

var arithmetic = map[string]func(a, b float64) float64{
	"+": func(a, b float64) float64 { return a + b },
	"-": func(a, b float64) float64 { return a - b },
	"*": func(a, b float64) float64 { return a * b },
	"/": func(a, b float64) float64 { return a / b },
	"%": math.Mod,
}

var minMaxFunctions = map[string]func(a, b float64) float64{"min": math.Min, "max": math.Max}

// kindOf is memoized; otherwise a chain of ?? would take quadratic time.
func (c *compiler[E]) kindOf(n ast.Node) kind {
	k, known := c.kinds[n]
	if !known {
		k = c.inferKind(n)
		c.kinds[n] = k
	}
	return k
}

func (c *compiler[E]) inferKind(n ast.Node) kind {
	switch n := n.(type) {
	case *ast.StringNode:
		return textual
	case *ast.IntegerNode, *ast.FloatNode:
		return numeric
	case *ast.BoolNode:
		return logical
	case *ast.IdentifierNode, *ast.MemberNode, *ast.ChainNode:
		if c.peekAttribute(n).Number != nil {
			return numeric
		}
		return dynamic
	case *ast.UnaryNode:
		if n.Operator == "-" || n.Operator == "+" {
			return numeric
		}
		return logical
	case *ast.ConditionalNode:
		return c.kindOfEither(n.Exp1, n.Exp2)
	case *ast.BinaryNode:
		switch {
		case n.Operator == "??":
			return c.kindOfEither(n.Left, n.Right)
		case arithmetic[n.Operator] != nil:
			return numeric
		case slices.Contains([]string{"..", "**", "^", "|"}, n.Operator):
			return unsupported
		}
		return logical
	}
	name, _ := splitCall(n)
	switch {
	case name == "has":
		return logical
	case textFunctions[name] != nil:
		return textual
	case name == "len" || numberFunctions[name] != nil || minMaxFunctions[name] != nil:
		return numeric
	}
	return unsupported
}

func (c *compiler[E]) kindOfEither(a, b ast.Node) kind {
	if k := c.kindOf(a); k != dynamic {
		return k
	}
	return c.kindOf(b)
}

func (c *compiler[E]) compileText(n ast.Node) textFunc[E] {
	if k := c.kindOf(n); k != textual && k != dynamic {
		c.reportMismatch(n, textual)
		return nil
	}
	switch n := n.(type) {
	case *ast.StringNode:
		return constant[E](n.Value)
	case *ast.ConditionalNode:
		return choose(c.compileCondition(n.Cond), c.compileText(n.Exp1), c.compileText(n.Exp2))
	case *ast.BinaryNode:
		return orElse(c.compileText(n.Left), c.compileText(n.Right))
	}
	if name, _ := splitCall(n); name != "" {
		return apply(textFunctions[name], c.compileText(c.singleArgument(n)))
	}
	return c.resolveAttribute(n).Text
}

func (c *compiler[E]) compileNumber(n ast.Node) numberFunc[E] {
	if k := c.kindOf(n); k != numeric && k != dynamic {
		c.reportMismatch(n, numeric)
		return nil
	}
	switch n := n.(type) {
	case *ast.IntegerNode:
		if n.Value > maxExactInteger {
			c.fail(n, `%s is too large to compare exactly as a number: write it as text, "%[1]s"`, n)
		}
		return constant[E](float64(n.Value))
	case *ast.FloatNode:
		return constant[E](n.Value)
	case *ast.UnaryNode:
		return combine(arithmetic[n.Operator], constant[E](0.0), c.compileNumber(n.Node))
	case *ast.ConditionalNode:
		return choose(c.compileCondition(n.Cond), c.compileNumber(n.Exp1), c.compileNumber(n.Exp2))
	case *ast.BinaryNode:
		if n.Operator == "??" {
			return orElse(c.compileNumber(n.Left), c.compileNumber(n.Right))
		}
		c.checkHyphenatedName(n)
		return combine(arithmetic[n.Operator], c.compileNumber(n.Left), c.compileNumber(n.Right))
	}
	name, args := splitCall(n)
	switch {
	case name == "":
		return c.numberAttribute(c.resolveAttribute(n))
	case name == "len":
		return c.compileLength(c.singleArgument(n))
	case numberFunctions[name] != nil:
		return apply(numberFunctions[name], c.compileNumber(c.singleArgument(n)))
	case len(args) != 2:
		c.fail(n, "%s takes two values, as in %[1]s(query.n ?? 1, 10)", name)
		return nil
	}
	return combine(minMaxFunctions[name], c.compileNumber(args[0]), c.compileNumber(args[1]))
}

// checkHyphenatedName reports a name such as headers.x-api-key, which parses as a subtraction.
func (c *compiler[E]) checkHyphenatedName(n ast.Node) {
	var words []string
	for {
		minus, ok := n.(*ast.BinaryNode)
		if !ok || minus.Operator != "-" {
			break
		}
		word, ok := minus.Right.(*ast.IdentifierNode)
		if !ok {
			return
		}
		words, n = slices.Insert(words, 0, word.Value), minus.Left
	}
	if path := pathOf(n); len(path) == 2 && len(words) > 0 {
		c.fail(n, `a name with a hyphen needs brackets: write %s["%s-%s"]`, path[0], path[1], strings.Join(words, "-"))
	}
}

func (c *compiler[E]) numberAttribute(attr *Attribute[E]) numberFunc[E] {
	if attr.Number != nil {
		return attr.Number
	}
	attr.ReadAsNumber = true
	minimum := math.Inf(-1)
	if c.charging {
		minimum = 0
	}
	return func(e E) (float64, bool) {
		text, present := attr.Text(e)
		if !present {
			return 0, false
		}
		// A number that overflows a float64 is treated as infinite. NaN fails the last comparison.
		x, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
		return x, (err == nil || errors.Is(err, strconv.ErrRange)) && x >= minimum
	}
}

// compileLength counts the items of a list, or else the characters of a text.
func (c *compiler[E]) compileLength(n ast.Node) numberFunc[E] {
	text, json := c.compileText(n), c.peekAttribute(n).JSON
	return func(e E) (float64, bool) {
		if json != nil {
			switch list := json(e).(type) {
			case []any:
				return float64(len(list)), true
			case []string:
				return float64(len(list)), true
			}
		}
		s, present := text(e)
		return float64(utf8.RuneCountInString(s)), present
	}
}

// compileCharge validates each branch separately, so that a literal zero remains
// valid when another branch reads a client-controlled value.
func (c *compiler[E]) compileCharge(n ast.Node) numberFunc[E] {
	if n, ok := n.(*ast.ConditionalNode); ok {
		return choose(c.compileCondition(n.Cond), c.compileCharge(n.Exp1), c.compileCharge(n.Exp2))
	}
	before := len(c.reads)
	number := c.compileNumber(n)
	allowZero := !slices.ContainsFunc(c.reads[before:], func(a *Attribute[E]) bool { return a.Untrusted })
	return func(e E) (float64, bool) {
		x, present := number(e)
		return x, present && (x > 0 || x == 0 && allowZero)
	}
}

func (c *compiler[E]) singleArgument(n ast.Node) ast.Node {
	name, args := splitCall(n)
	if len(args) != 1 {
		c.fail(n, "%s takes one value, not %d", name, len(args))
		return &ast.NilNode{}
	}
	return args[0]
}

func constant[E, T any](value T) func(E) (T, bool) {
	return func(E) (T, bool) { return value, true }
}

func apply[E, T any](f func(T) T, value func(E) (T, bool)) func(E) (T, bool) {
	return func(e E) (T, bool) {
		v, present := value(e)
		return f(v), present
	}
}

func combine[E any](f func(a, b float64) float64, left, right numberFunc[E]) numberFunc[E] {
	return func(e E) (float64, bool) {
		a, hasA := left(e)
		b, hasB := right(e)
		x := f(a, b)
		return x, hasA && hasB && !math.IsNaN(x)
	}
}

func choose[E, T any](test func(E) bool, yes, no func(E) (T, bool)) func(E) (T, bool) {
	return func(e E) (T, bool) {
		if test(e) {
			return yes(e)
		}
		return no(e)
	}
}

func orElse[E, T any](first, second func(E) (T, bool)) func(E) (T, bool) {
	return func(e E) (T, bool) {
		if v, present := first(e); present {
			return v, true
		}
		return second(e)
	}
}
