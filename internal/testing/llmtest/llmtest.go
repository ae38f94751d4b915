// Package llmtest is a mock language model provider.
package llmtest

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
)

// Request headers that control the mock's response.
const (
	// Input and Output are the tokens to report. The defaults are 10 and 20.
	Input  = "Mock-Input"
	Output = "Mock-Output"
	// Reasoning is output that a stream reports in its usage, and does not show.
	Reasoning = "Mock-Reasoning"
	// StallAfter pauses a stream after this many tokens, until the client disconnects.
	StallAfter = "Mock-Stall-After"
)

// token is one token in every tokenizer and estimate.
const token = "好"

// apiFormat holds the response templates of one API. Their arguments are the input tokens, the output
// tokens and the text.
type apiFormat struct{ plain, start, chunk, usage, end string }

var apiFormats = map[string]apiFormat{
	"/v1/chat/completions": {
		plain: `{"object":"chat.completion","choices":[{"message":{"role":"assistant","content":%[3]q}}],"usage":{"prompt_tokens":%[1]d,"completion_tokens":%[2]d}}`,
		chunk: `data: {"object":"chat.completion.chunk","choices":[{"delta":{"content":%[3]q}}],"usage":null}`,
		usage: `data: {"object":"chat.completion.chunk","choices":[],"usage":{"prompt_tokens":%[1]d,"completion_tokens":%[2]d}}`,
		end:   "data: [DONE]",
	},
	"/v1/responses": {
		plain: `{"object":"response","output":[{"content":[{"type":"output_text","text":%[3]q}]}],"usage":{"input_tokens":%[1]d,"output_tokens":%[2]d}}`,
		chunk: "event: response.output_text.delta\n" + `data: {"type":"response.output_text.delta","delta":%[3]q}`,
		usage: "event: response.completed\n" + `data: {"type":"response.completed","response":{"usage":{"input_tokens":%[1]d,"output_tokens":%[2]d}}}`,
	},
	"/v1/messages": {
		plain: `{"type":"message","content":[{"type":"text","text":%[3]q}],"usage":{"input_tokens":%[1]d,"output_tokens":%[2]d}}`,
		start: "event: message_start\n" + `data: {"type":"message_start","message":{"usage":{"input_tokens":%[1]d,"output_tokens":1}}}`,
		chunk: "event: content_block_delta\n" + `data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":%[3]q}}`,
		usage: "event: message_delta\n" + `data: {"type":"message_delta","delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":%[2]d}}`,
		end:   "event: message_stop\n" + `data: {"type":"message_stop"}`,
	},
}

// Provider serves the paths of OpenAI's chat and responses APIs and Anthropic's messages API.
func Provider(w http.ResponseWriter, r *http.Request) {
	var call struct {
		Stream, Background bool
		Options            struct {
			IncludeUsage bool `json:"include_usage"`
		} `json:"stream_options"`
	}
	body, _ := io.ReadAll(r.Body)
	switch {
	case r.Header.Get(CallIndex) != "":
		writeCallResponse(w, r.Header.Get(CallIndex))
		return
	case r.Header.Get("Upgrade") != "":
		serveWebSocket(w, r)
		return
	case strings.HasPrefix(r.URL.Path, JobPath):
		fmt.Fprint(w, formatResponse(r, r.Header.Get(Pending) != ""))
		return
	}
	d, known := apiFormats[r.URL.Path]
	if !known || json.Unmarshal(body, &call) != nil {
		http.Error(w, `{"error":{"message":"unknown path, or invalid JSON"}}`, http.StatusBadRequest)
		return
	}
	if call.Background {
		fmt.Fprint(w, formatResponse(r, true))
		return
	}
	input, output := headerInt(r, Input, 10), headerInt(r, Output, 20)
	out, flush := io.Writer(w), func() error { return nil }
	if strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
		w.Header().Set("Content-Encoding", "gzip")
		zipped := gzip.NewWriter(w)
		defer zipped.Close()
		out, flush = zipped, zipped.Flush
	}
	if !call.Stream {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(out, d.plain+"\n", input, output, strings.Repeat(token, output))
		return
	}

	w.Header().Set("Content-Type", "text/event-stream")
	send := func(event string) {
		if strings.Contains(event, "%") {
			event = fmt.Sprintf(event, input, output+headerInt(r, Reasoning, 0), token)
		}
		if event != "" {
			fmt.Fprint(out, event, "\n\n")
			_, _ = flush(), http.NewResponseController(w).Flush()
		}
	}
	send(d.start)
	for i := range output {
		if i == headerInt(r, StallAfter, -1) {
			<-r.Context().Done()
			return
		}
		send(d.chunk)
	}
	if call.Options.IncludeUsage || r.URL.Path != "/v1/chat/completions" {
		send(d.usage)
	}
	send(d.end)
}

func headerInt(r *http.Request, header string, fallback int) int {
	if n, err := strconv.ParseUint(r.Header.Get(header), 10, 20); err == nil {
		return int(n)
	}
	return fallback
}
