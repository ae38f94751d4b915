package expr

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/expr-lang/expr/ast"
)

// compileMembership compiles the operator "in".
func (c *compiler[E]) compileMembership(n *ast.BinaryNode, expected bool) func(E) bool {
	switch right := n.Right.(type) {
	case *ast.ArrayNode:
		return c.compileOneOf(n.Left, right.Nodes, expected)
	case *ast.StringNode:
		if c.peekAttribute(n.Left).Addr != nil {
			return c.compileOneOf(n.Left, []ast.Node{right}, expected)
		}
	case *ast.BinaryNode:
		if right.Operator == ".." {
			x, low, high := c.compileNumber(n.Left), c.compileNumber(right.Left), c.compileNumber(right.Right)
			// Clamping x to the range leaves it unchanged only if it is inside.
			return compare(x, combine(minMaxFunctions["max"], low, combine(minMaxFunctions["min"], x, high)), numberComparisons["=="], expected)
		}
	}
	if pathOf(n.Right) == nil {
		c.fail(n.Right, `in needs a list such as ["a", "b"], a range such as 400..499, or an attribute that contains a list`)
		return nil
	}
	return c.compileSearch(n.Right, n.Left, hasWord, expected)
}

// compileOneOf tests a value against a list of literals.
func (c *compiler[E]) compileOneOf(n ast.Node, items []ast.Node, expected bool) func(E) bool {
	if len(items) > 0 && c.kindOf(items[0]) == numeric {
		return c.compileOneOfNumbers(n, items, expected)
	}
	attr := c.peekAttribute(n)
	texts := make([]string, len(items))
	for i, item := range items {
		literal, ok := item.(*ast.StringNode)
		if !ok {
			c.fail(item, `%s is not allowed in this list: write only quoted strings, or only numbers`, item)
			return nil
		}
		texts[i] = literal.Value
		if attr.Normalize != nil {
			texts[i] = attr.Normalize(literal.Value)
		}
	}
	if attr.Addr != nil {
		return c.compileInNetworks(c.resolveAttribute(n), items, texts, expected)
	}
	text := c.compileText(n)
	if len(texts) == 1 {
		only := texts[0]
		return func(e E) bool {
			s, present := text(e)
			return present && (s == only) == expected
		}
	}
	set := make(map[string]bool, len(texts))
	for _, s := range texts {
		set[s] = true
	}
	return testValue(text, func(s string) bool { return set[s] }, expected)
}

func (c *compiler[E]) compileOneOfNumbers(n ast.Node, items []ast.Node, expected bool) func(E) bool {
	number := c.compileNumber(n)
	candidates := make([]numberFunc[E], len(items))
	for i, item := range items {
		candidates[i] = c.compileNumber(item)
	}
	return func(e E) bool {
		x, present := number(e)
		return present && expected == slices.ContainsFunc(candidates, func(candidate numberFunc[E]) bool {
			y, ok := candidate(e)
			return ok && x == y
		})
	}
}

func (c *compiler[E]) compileInNetworks(attr *Attribute[E], items []ast.Node, texts []string, expected bool) func(E) bool {
	networks := make([]netip.Prefix, len(texts))
	for i, text := range texts {
		var err error
		if networks[i], err = ParseNetwork(text); err != nil {
			c.fail(items[i], "%v", err)
		}
	}
	return func(e E) bool {
		addr := attr.Addr(e)
		return addr.IsValid() && expected == slices.ContainsFunc(networks, func(p netip.Prefix) bool { return p.Contains(addr) })
	}
}

// ParseNetwork parses a CIDR range or a single address. An IPv4-mapped address is
// converted to IPv4.
func ParseNetwork(text string) (netip.Prefix, error) {
	text = strings.TrimSpace(text)
	if addr, err := netip.ParseAddr(text); err == nil {
		return addr.Unmap().Prefix(addr.Unmap().BitLen())
	}
	network, err := netip.ParsePrefix(text)
	if err != nil {
		return network, fmt.Errorf("%.60q is not an IP address or range: write one such as 192.0.2.7 or 10.0.0.0/8", text)
	}
	const mappedBits = 96
	if network.Addr().Is4In6() && network.Bits() >= mappedBits {
		network = netip.PrefixFrom(network.Addr().Unmap(), network.Bits()-mappedBits)
	}
	return network.Masked(), nil
}

// compileSearch tests whether an attribute contains item: as an element if the
// attribute is a list, and otherwise in its text, using inText.
func (c *compiler[E]) compileSearch(in, item ast.Node, inText func(text, item string) bool, expected bool) func(E) bool {
	needle, attr := c.compileText(item), c.resolveAttribute(in)
	return func(e E) bool {
		s, present := needle(e)
		if !present {
			return false
		}
		if attr.JSON != nil {
			switch list := attr.JSON(e).(type) {
			case []string:
				return slices.Contains(list, s) == expected
			case []any:
				return expected == slices.ContainsFunc(list, func(v any) bool {
					text, ok := Scalar(v)
					return ok && text == s
				})
			}
		}
		text, present := attr.Text(e)
		return present && inText(text, s) == expected
	}
}

// hasWord reports whether a space- or comma-separated list, such as an OAuth
// scope, contains word.
func hasWord(text, word string) bool {
	for field := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ' ' || r == ',' }) {
		if field == word {
			return true
		}
	}
	return false
}

// Scalar returns the text of a JSON string, number or boolean.
func Scalar(value any) (string, bool) {
	switch v := value.(type) {
	case string:
		return v, true
	case json.Number:
		return string(v), true
	case bool:
		return strconv.FormatBool(v), true
	case float64:
		return strconv.FormatFloat(v, 'f', -1, 64), true
	case int, int8, int16, int32, int64, uint, uint8, uint16, uint32, uint64, float32, fmt.Stringer:
		return fmt.Sprint(v), true
	}
	return "", false
}
