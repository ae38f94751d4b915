package llm

import (
	"cmp"

	"github.com/tidwall/gjson"
)

// usageCounts is the usage that a provider reports.
type usageCounts struct {
	input, output int64
	// Some providers include cached tokens in their input count, and others report them in addition to it.
	cachedIncluded, writtenIncluded, cachedAdditional, writtenAdditional int64
	// writtenForOneHour is the part of the written tokens that is cached for one hour.
	writtenForOneHour int64
}

// update replaces each count that later reports. A count of 0 is not a report, because some servers
// send zeros until the counts are known.
func (c *usageCounts) update(later usageCounts) {
	c.combine(later, func(earlier, later int64) int64 { return cmp.Or(later, earlier) })
}

func (c *usageCounts) add(other usageCounts) {
	c.combine(other, func(a, b int64) int64 { return a + b })
}

func (c *usageCounts) combine(other usageCounts, apply func(own, other int64) int64) {
	*c = usageCounts{
		input: apply(c.input, other.input), output: apply(c.output, other.output),
		cachedIncluded: apply(c.cachedIncluded, other.cachedIncluded), writtenIncluded: apply(c.writtenIncluded, other.writtenIncluded),
		cachedAdditional: apply(c.cachedAdditional, other.cachedAdditional), writtenAdditional: apply(c.writtenAdditional, other.writtenAdditional),
		writtenForOneHour: apply(c.writtenForOneHour, other.writtenForOneHour),
	}
}

func (c *usageCounts) sumInput() int64 { return c.input + c.cachedAdditional + c.writtenAdditional }

// applyTotal counts as output every token of total that is not input. Some providers report
// reasoning only in the total.
func (c *usageCounts) applyTotal(total int64) {
	if c.sumInput() == 0 {
		c.input = max(total-c.output, 0)
	}
	c.output = max(c.output, total-c.sumInput())
}

// usageMembers maps the name of each top-level member that holds usage to its parser. To support
// another provider, add a file with its parser, and add it here or to parseUsageObject.
var usageMembers = map[string]func(gjson.Result) usageCounts{
	"usage":              parseUsageObject,
	geminiUsageMember:    parseGeminiUsage,
	bedrockMetricsMember: parseBedrockMetrics,
	ollamaInputMember:    parseOllamaInput,
	ollamaCachedMember:   parseOllamaCachedInput,
	ollamaOutputMember:   parseOllamaOutput,
}

// parseUsageObject parses a member named "usage", which three formats have.
func parseUsageObject(usage gjson.Result) usageCounts {
	switch {
	case !usage.IsObject():
		return usageCounts{}
	case isBedrockUsage(usage):
		return parseBedrockUsage(usage)
	case isAnthropicUsage(usage):
		return parseAnthropicUsage(usage)
	}
	return parseOpenAIUsage(usage)
}

// getCount returns the first positive count at one of paths, or 0.
func getCount(object gjson.Result, paths ...string) int64 {
	for _, path := range paths {
		if count := parseTokenCount(object.Get(path)); count > 0 {
			return count
		}
	}
	return 0
}

func parseTokenCount(value gjson.Result) int64 {
	if count := value.Float(); count > 0 {
		return int64(min(count, maxTokens))
	}
	return 0
}
