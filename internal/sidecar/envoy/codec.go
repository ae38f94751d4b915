package envoy

import (
	"fmt"
	"unicode/utf8"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// codec accepts descriptor values that are not UTF-8. Envoy copies a client's header into a value
// unchanged, and admits the request if the call fails.
type codec struct{ encoding.CodecV2 }

// NewCodec returns the codec for the gRPC server of a Service.
func NewCodec() encoding.CodecV2 { return codec{encoding.GetCodecV2(grpcproto.Name)} }

func (c codec) Unmarshal(data mem.BufferSlice, target any) error {
	err := c.CodecV2.Unmarshal(data, target)
	if request, ok := target.(*rls.RateLimitRequest); ok && err != nil {
		const descriptors, entries, value = 2, 1, 2
		return proto.Unmarshal(escapeField(data.Materialize(), descriptors, entries, value), request)
	}
	return err
}

// escapeField escapes the strings at a path of field numbers. It copies malformed input unchanged.
func escapeField(message []byte, path ...protowire.Number) (out []byte) {
	if len(path) == 0 {
		return escapeInvalidUTF8(message)
	}
	for len(message) > 0 {
		number, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			return append(out, message...)
		}
		if number == path[0] && kind == protowire.BytesType {
			_, _, tag := protowire.ConsumeTag(message)
			inner, _ := protowire.ConsumeBytes(message[tag:])
			out = protowire.AppendBytes(append(out, message[:tag]...), escapeField(inner, path[1:]...))
		} else {
			out = append(out, message[:size]...)
		}
		message = message[size:]
	}
	return out
}

// escapeInvalidUTF8 percent-encodes invalid bytes, so that keys stay distinct and a path keeps its
// meaning.
func escapeInvalidUTF8(text []byte) (out []byte) {
	for len(text) > 0 {
		r, size := utf8.DecodeRune(text)
		if r == utf8.RuneError && size == 1 {
			out = fmt.Appendf(out, "%%%02X", text[0])
		} else {
			out = append(out, text[:size]...)
		}
		text = text[size:]
	}
	return out
}
