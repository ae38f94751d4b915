package llm

import "github.com/tidwall/gjson"

// isAnthropicUsage is false for a usage object without cache fields or iterations, for which
// OpenAI's parser gives the same counts.
func isAnthropicUsage(usage gjson.Result) (found bool) {
	for name := range usage.ForEach {
		switch name.Str {
		case "prompt_tokens":
			return false
		case "cache_read_input_tokens", "cache_creation_input_tokens", "cache_creation", "iterations":
			found = true
		}
	}
	return found
}

// parseAnthropicUsage parses the usage of Anthropic's messages API. Its top-level counts cover the
// message iterations, but not the others, such as compaction.
func parseAnthropicUsage(usage gjson.Result) usageCounts {
	var messages, others usageCounts
	for _, iteration := range usage.Get("iterations").ForEach {
		switch iteration.Get("type").Str {
		case "message", "fallback_message":
			messages.add(parseAnthropicCounts(iteration))
		default:
			others.add(parseAnthropicCounts(iteration))
		}
	}
	counts := parseAnthropicCounts(usage)
	counts.combine(messages, func(topLevel, sum int64) int64 { return max(topLevel, sum) })
	counts.add(others)
	return counts
}

func parseAnthropicCounts(usage gjson.Result) usageCounts {
	oneHour := getCount(usage, "cache_creation.ephemeral_1h_input_tokens")
	return usageCounts{
		input:             getCount(usage, "input_tokens"),
		output:            getCount(usage, "output_tokens"),
		cachedAdditional:  getCount(usage, "cache_read_input_tokens"),
		writtenAdditional: max(getCount(usage, "cache_creation_input_tokens"), oneHour+getCount(usage, "cache_creation.ephemeral_5m_input_tokens")),
		writtenForOneHour: oneHour,
	}
}
