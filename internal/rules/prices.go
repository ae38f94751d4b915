package rules

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// tokensPerPrice is the number of tokens that a price is quoted for, as in
// providers' price lists.
const tokensPerPrice = 1e6

// Prices is a rule's table of prices by model.
type Prices struct {
	exact map[string]price
	// prefixes are the model names that end in *, longest first.
	prefixes []prefixPrice
	highest  price
}

type price struct{ input, output, cachedInput, cacheWrite, cacheWrite1h Amount }

type prefixPrice struct {
	prefix string
	price
}

// callCost returns the cost of call, or false if p is nil.
func (p *Prices) callCost(call LLM) (float64, bool) {
	if p == nil {
		return 0, false
	}
	modelPrice := p.findPrice(call.Model)
	total := float64(call.InputTokens-call.CachedInputTokens-call.CacheWriteTokens)*modelPrice.input.Float() +
		float64(call.CachedInputTokens)*modelPrice.cachedInput.Float() +
		float64(call.CacheWriteTokens-call.CacheWrite1hTokens)*modelPrice.cacheWrite.Float() +
		float64(call.CacheWrite1hTokens)*modelPrice.cacheWrite1h.Float() +
		float64(call.OutputTokens)*modelPrice.output.Float()
	return total / tokensPerPrice, true
}

func (p *Prices) findPrice(model string) price {
	model = strings.ToLower(model)
	if found, ok := p.exact[model]; ok {
		return found
	}
	for _, f := range p.prefixes {
		if model != "" && strings.HasPrefix(model, f.prefix) {
			return f.price
		}
	}
	return p.highest
}

func readPrices(rule object) *Prices {
	if !rule.has("prices") {
		return nil
	}
	table := rule.fields["prices"].value
	if table.Kind != yaml.MappingNode || len(table.Content) == 0 {
		rule.fail(table, "prices takes a price for each model, such as my-model: {input: 2.5, output: 10}")
		return nil
	}
	p := &Prices{exact: map[string]price{}}
	lines := map[string]int{}
	for _, entry := range rule.mappingEntries(table) {
		model := strings.ToLower(strings.TrimSpace(entry.key.Value))
		prefix, isPrefix := strings.CutSuffix(model, "*")
		if model == "" || strings.Contains(prefix, "*") {
			rule.fail(entry.key, "%s is not a valid model name: write a full name, or a prefix followed by *", quote(entry.key.Value))
		} else if line, duplicate := lines[model]; duplicate {
			rule.fail(entry.key, "%s already has a price on line %d, since case is ignored: remove one", quote(entry.key.Value), line)
		}
		lines[model] = entry.key.Line
		modelPrice := readPrice(rule.parser, entry.value)
		if isPrefix {
			p.prefixes = append(p.prefixes, prefixPrice{prefix, modelPrice})
		} else {
			p.exact[model] = modelPrice
		}
		h := p.highest
		p.highest = price{
			max(h.input, modelPrice.input), max(h.output, modelPrice.output), max(h.cachedInput, modelPrice.cachedInput),
			max(h.cacheWrite, modelPrice.cacheWrite), max(h.cacheWrite1h, modelPrice.cacheWrite1h),
		}
	}
	slices.SortStableFunc(p.prefixes, func(a, b prefixPrice) int { return cmp.Compare(len(b.prefix), len(a.prefix)) })
	return p
}

func readPrice(p *parser, n *yaml.Node) (modelPrice price) {
	before := p.problemCount
	o := p.parseObject(n, priceSchema)
	readField(o, "input", &modelPrice.input, parsePrice)
	readField(o, "output", &modelPrice.output, parsePrice)
	modelPrice.cachedInput, modelPrice.cacheWrite = modelPrice.input, modelPrice.input
	readField(o, "cached_input", &modelPrice.cachedInput, parsePrice)
	readField(o, "cache_write", &modelPrice.cacheWrite, parsePrice)
	// Anthropic bills a one-hour cache write at twice the input price.
	modelPrice.cacheWrite1h = max(modelPrice.input.Times(2), modelPrice.cacheWrite)
	readField(o, "cache_write_1h", &modelPrice.cacheWrite1h, parsePrice)
	if p.problemCount == before && (!o.has("input") || !o.has("output")) {
		p.fail(n, "a price needs both input and output, each for a million tokens: write 0 for one that is free")
	}
	return modelPrice
}

func parsePrice(text string) (Amount, error) {
	// A per-token price copied from another tool would make the budget a million times too large.
	const minimum = Unit / 2000
	amount, err := parseAmount(text)
	if x, _ := parseDecimal(text); x != nil {
		if value, _ := x.Float64(); value > 0 && value < minimum.Float() {
			return 0, fmt.Errorf("%s looks like the price of one token: write the price of a million, %.6g", text, value*tokensPerPrice)
		}
	}
	return amount, err
}
