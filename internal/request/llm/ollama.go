package llm

import "github.com/tidwall/gjson"

// Ollama's native API reports usage in top-level members of its last object. The input count
// includes the cached count.
const (
	ollamaInputMember  = "prompt_eval_count"
	ollamaCachedMember = "prompt_eval_cached_count"
	ollamaOutputMember = "eval_count"
)

func parseOllamaInput(count gjson.Result) usageCounts {
	return usageCounts{input: parseTokenCount(count)}
}

func parseOllamaCachedInput(count gjson.Result) usageCounts {
	return usageCounts{cachedIncluded: parseTokenCount(count)}
}

func parseOllamaOutput(count gjson.Result) usageCounts {
	return usageCounts{output: parseTokenCount(count)}
}
