package connectagent

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"connectrpc.com/connect/v2"

	"github.com/spillway-go/spillway/internal/testing/assert"
	"github.com/spillway-go/spillway/pkg/adapter"
	"github.com/spillway-go/spillway/pkg/decision"
)

func TestConvertError(t *testing.T) {
	rejection, _ := errors.AsType[*connect.Error](convertRejection(adapter.Rejection{Decision: decision.Decision{Outcome: decision.Shed, Reason: decision.Breaker}}))
	for name, test := range map[string]struct {
		err      error
		expected adapter.Result
	}{
		"plain error":      {errors.New("failed"), adapter.Result{Status: 500}},
		"cancellation":     {fmt.Errorf("query: %w", context.Canceled), adapter.Result{Status: 499}},
		"deadline":         {context.DeadlineExceeded, adapter.Result{Status: 504}},
		"unavailable":      {connect.NewError(connect.CodeUnavailable, ""), adapter.Result{Status: 503}},
		"remote not found": {connect.NewError(connect.CodeNotFound, "").WithRemote(), adapter.Result{Status: 500}},
		"local rejection":  {rejection, adapter.Result{Status: 503, RejectedByLimiter: true}},
		"remote rejection": {connect.NewError(rejection.Code(), "").WithDetail(rejection.Details()[0]).WithRemote(), adapter.Result{Status: 500, RejectedByLimiter: true}},
	} {
		assert.Equal(t, name, convertError(test.err), test.expected)
	}
}
