package llm

import "github.com/tidwall/gjson"

// geminiUsageMember may be in every chunk of a stream, with cumulative counts.
const geminiUsageMember = "usageMetadata"

// parseGeminiUsage parses the usage of the Gemini API and of Vertex AI. The prompt count includes
// cached content but not the results of tools, and the candidates' count does not include reasoning.
func parseGeminiUsage(usage gjson.Result) usageCounts {
	counts := usageCounts{
		input:          getCount(usage, "promptTokenCount") + getCount(usage, "toolUsePromptTokenCount"),
		output:         getCount(usage, "candidatesTokenCount", "responseTokenCount") + getCount(usage, "thoughtsTokenCount"),
		cachedIncluded: getCount(usage, "cachedContentTokenCount"),
	}
	counts.applyTotal(getCount(usage, "totalTokenCount"))
	return counts
}
