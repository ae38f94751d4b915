package llm

import "github.com/tidwall/gjson"

// audioTokensPerSecond converts a transcription that is billed by duration: a minute is 1,000 input tokens.
const audioTokensPerSecond = 1000.0 / 60

// parseOpenAIUsage parses the usage of OpenAI's chat completions, responses, embeddings, audio,
// realtime and batch APIs, and of the servers that are compatible with them.
func parseOpenAIUsage(usage gjson.Result) usageCounts {
	if seconds := usage.Get("seconds").Float(); seconds > 0 {
		return usageCounts{input: int64(min(seconds*audioTokensPerSecond+0.5, maxTokens))}
	}
	// Gateways that translate Anthropic's usage keep its cache fields, and include them in prompt_tokens.
	counts := usageCounts{
		input:  getCount(usage, "prompt_tokens", "input_tokens"),
		output: getCount(usage, "completion_tokens", "output_tokens"),
		cachedIncluded: getCount(usage, "prompt_tokens_details.cached_tokens", "input_tokens_details.cached_tokens",
			"input_token_details.cached_tokens", "cache_read_input_tokens"),
		writtenIncluded: getCount(usage, "prompt_tokens_details.cache_write_tokens", "input_tokens_details.cache_write_tokens",
			"cache_creation_input_tokens"),
	}
	// OpenAI's output count includes reasoning. A reasoning count that exceeds it is in addition to it.
	reasoning := getCount(usage, "completion_tokens_details.reasoning_tokens", "output_tokens_details.reasoning_tokens", "reasoning_tokens")
	total := getCount(usage, "total_tokens")
	if total == 0 && reasoning > counts.output {
		counts.output += reasoning
	}
	counts.applyTotal(total)
	return counts
}

// isPendingStatus reports whether a response, run or batch with this status may still use tokens.
func isPendingStatus(status string) bool {
	switch status {
	case "queued", "in_progress", "validating", "finalizing", "cancelling", "requires_action":
		return true
	}
	return false
}
