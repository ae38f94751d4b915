package llmtest

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"strconv"
	"strings"
)

// CallIndex is the request header that selects the element of ListCalls whose response Provider sends.
const CallIndex = "Mock-Call"

// Call is a request, the provider's response to it, and the tokens that it must be charged.
type Call struct {
	Name, Path, ContentType, Body string
	Response                      string
	ExpectedTokens                float64
}

const (
	geminiRequest = `{"contents":[{"parts":[{"text":"hello"}]}]}`
	geminiFirst   = `{"candidates":[{"content":{"parts":[{"text":"a \"}\" b"}]}}],"usageMetadata":{"promptTokenCount":10,"totalTokenCount":10}}`
	geminiLast    = `{"candidates":[{"content":{"parts":[{"text":"c"}]},"finishReason":"STOP"}],` +
		`"usageMetadata":{"promptTokenCount":10,"candidatesTokenCount":500,"thoughtsTokenCount":1500,"totalTokenCount":2010}}`
	chatRequest  = `{"model":"m","messages":[{"role":"user","content":"hello"}]}`
	ollamaChunk  = `{"model":"m","message":{"role":"assistant","content":"a"},"done":false}` + "\n"
	bedrockUsage = `"usage":{"inputTokens":10,"outputTokens":2000,"totalTokens":2010}`
	formType     = "multipart/form-data; boundary=b"
)

// ListCalls returns a call in each supported format.
func ListCalls() []Call {
	return []Call{
		{
			Name: "reasoning outside completion_tokens", Path: "/v1/chat/completions", Body: chatRequest, ExpectedTokens: 3120,
			Response: `{"choices":[],"usage":{"prompt_tokens":20,"completion_tokens":100,"total_tokens":3120,"completion_tokens_details":{"reasoning_tokens":3000}}}`,
		},
		{
			Name: "reasoning inside completion_tokens", Path: "/v1/chat/completions", Body: chatRequest, ExpectedTokens: 3120,
			Response: `{"choices":[],"usage":{"prompt_tokens":20,"completion_tokens":3100,"total_tokens":3120,"completion_tokens_details":{"reasoning_tokens":3000}}}`,
		},
		{
			Name: "Anthropic compaction", Path: "/v1/messages", Body: chatRequest, ExpectedTokens: 207_500,
			Response: `{"type":"message","content":[],"usage":{"input_tokens":23000,"output_tokens":1000,"iterations":[` +
				`{"type":"compaction","input_tokens":180000,"output_tokens":3500},{"type":"message","input_tokens":23000,"output_tokens":1000}]}}`,
		},
		{Name: "Gemini", Path: "/v1beta/models/m:generateContent", Body: geminiRequest, Response: geminiLast, ExpectedTokens: 2010},
		{
			Name: "Gemini events", Path: "/v1beta/models/m:streamGenerateContent?alt=sse", Body: geminiRequest, ExpectedTokens: 2010,
			Response: "data: " + geminiFirst + "\r\n\r\ndata: " + geminiLast + "\r\n\r\n",
		},
		{
			Name: "Gemini array", Path: "/v1beta/models/m:streamGenerateContent", Body: geminiRequest, ExpectedTokens: 2010,
			Response: "[" + geminiFirst + ",\r\n" + geminiLast + "]",
		},
		{
			Name: "Ollama", Path: "/api/chat", Body: chatRequest, ExpectedTokens: 2010,
			Response: strings.Repeat(ollamaChunk, 50) + `{"model":"m","message":{"content":""},"done":true,"prompt_eval_count":10,"eval_count":2000}` + "\n",
		},
		{
			Name: "Bedrock Converse", Path: "/model/m/converse", Body: chatRequest, ExpectedTokens: 2010,
			Response: `{"output":{"message":{"content":[{"text":"a"}]}},"stopReason":"end_turn",` + bedrockUsage + `}`,
		},
		{
			Name: "Bedrock ConverseStream", Path: "/model/m/converse-stream", Body: chatRequest, ExpectedTokens: 2010,
			Response: encodeEvent(`{"contentBlockIndex":0,"delta":{"text":"a"}}`) + encodeEvent(`{"stopReason":"end_turn"}`) + encodeEvent(`{`+bedrockUsage+`}`),
		},
		{
			Name: "Bedrock InvokeModelWithResponseStream", Path: "/model/m/invoke-with-response-stream", Body: chatRequest, ExpectedTokens: 2010,
			Response: encodeChunk(`{"generation":"a"}`) + encodeChunk(`{"amazon-bedrock-invocationMetrics":{"inputTokenCount":10,"outputTokenCount":2000}}`),
		},
		{
			Name: "count_tokens", Path: "/v1/messages/count_tokens", Body: `{"model":"m","system":"` + strings.Repeat("word ", 30_000) + `"}`,
			Response: `{"input_tokens":30000}`,
		},
		{Name: "countTokens", Path: "/v1beta/models/m:countTokens", Body: geminiRequest, Response: `{"totalTokens":2}`},
		{Name: "file upload", Path: "/v1/files", ContentType: formType, Body: encodeForm(6_000_000), Response: `{"id":"file-1","bytes":6000000,"status":"processed"}`},
		{
			Name: "usage at an endpoint that should have none", Path: "/v1/files", Body: chatRequest, ExpectedTokens: 30,
			Response: `{"usage":{"prompt_tokens":10,"completion_tokens":20}}`,
		},
		{
			Name: "transcription by duration", Path: "/v1/audio/transcriptions", ContentType: formType, Body: encodeForm(3_000_000), ExpectedTokens: 3001,
			Response: `{"text":"好","usage":{"type":"duration","seconds":180}}`,
		},
		{
			Name: "transcription as text", Path: "/v1/audio/transcriptions", ContentType: formType, Body: encodeForm(3_000_000), ExpectedTokens: 3127,
			Response: "hello\n",
		},
	}
}

func encodeForm(fileBytes int) string {
	return "--b\r\nContent-Disposition: form-data; name=\"model\"\r\n\r\nm\r\n" +
		"--b\r\nContent-Disposition: form-data; name=\"file\"; filename=\"f\"\r\n\r\n" + strings.Repeat("x", fileBytes) + "\r\n--b--\r\n"
}

// encodeEvent returns a message of an AWS event stream.
func encodeEvent(payload string) string {
	const headers, framingBytes = "\x0d:message-type\x07\x00\x05event", 16
	message := binary.BigEndian.AppendUint32(nil, uint32(framingBytes+len(headers)+len(payload)))
	message = binary.BigEndian.AppendUint32(message, uint32(len(headers)))
	message = binary.BigEndian.AppendUint32(message, crc32.ChecksumIEEE(message))
	message = append(message, headers+payload...)
	return string(binary.BigEndian.AppendUint32(message, crc32.ChecksumIEEE(message)))
}

func encodeChunk(event string) string {
	return encodeEvent(fmt.Sprintf(`{"bytes":%q}`, base64.StdEncoding.EncodeToString([]byte(event))))
}

func writeCallResponse(w http.ResponseWriter, indexText string) {
	calls := ListCalls()
	index, err := strconv.Atoi(indexText)
	if err != nil || index < 0 || index >= len(calls) {
		http.Error(w, CallIndex+" is not an index of ListCalls", http.StatusBadRequest)
		return
	}
	_, _ = io.WriteString(w, calls[index].Response)
}
