package sidecar_test

import (
	"strings"
	"testing"

	common "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/spillway-go/spillway/internal/testing/assert"
)

// rewritingCodec edits a call once it is encoded, since Go encodes only valid UTF-8.
type rewritingCodec struct{ from, to string }

func (rewritingCodec) Name() string { return "proto" }

func (r rewritingCodec) Marshal(message any) ([]byte, error) {
	data, err := proto.Marshal(message.(proto.Message))
	return []byte(strings.ReplaceAll(string(data), r.from, r.to)), err
}

func (rewritingCodec) Unmarshal(data []byte, message any) error {
	return proto.Unmarshal(data, message.(proto.Message))
}

func TestEnvoyLimitsADescriptorThatIsNotUTF8(t *testing.T) {
	e := start(t, perUser).envoy("shop")
	call := &rls.RateLimitRequest{Domain: "shop", HitsAddend: 6, Descriptors: []*common.RateLimitDescriptor{newDescriptor("other=x", "user=é?")}}
	for _, step := range []struct{ invalidByte, expected string }{{"\xe9", "OK"}, {"\xe9", "OVER_LIMIT"}, {"\xe8", "OK"}} {
		response, err := e.ShouldRateLimit(t.Context(), call, grpc.ForceCodec(rewritingCodec{"é?", "é" + step.invalidByte}))
		assert.OK(t, err)
		assert.Equal(t, "code", response.OverallCode.String(), step.expected)
	}
	e.assertStatuses("OK: OK/3", 1, newDescriptor("user=é%E9"))
	_, err := e.ShouldRateLimit(t.Context(), call, grpc.ForceCodec(rewritingCodec{"other", ""}))
	assert.Equal(t, "a malformed call", status.Code(err), codes.Internal)
}
