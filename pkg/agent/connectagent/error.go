package connectagent

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connectproto"
	"google.golang.org/genproto/googleapis/rpc/errdetails"

	"github.com/spillway-go/spillway/pkg/adapter"
	"github.com/spillway-go/spillway/pkg/adapter/protorpc"
	"github.com/spillway-go/spillway/pkg/agent"
)

// convertRejection returns the error of a rejected call. Its cause is an *agent.Error.
func convertRejection(rejection adapter.Rejection) error {
	message, details := protorpc.DescribeRejection(rejection)
	rpcError := connect.NewError(connect.Code(rejection.Decision.Reason.GRPCCode()), message)
	for _, detail := range details {
		if encoded, err := connectproto.NewErrorDetail(detail); err == nil {
			rpcError = rpcError.WithDetail(encoded)
		}
	}
	return rpcError.WithCause(&agent.Error{Decision: rejection.Decision})
}

// convertError returns the result for the code that connect sends for a handler's error.
func convertError(err error) adapter.Result {
	rpcError, _ := errors.AsType[*connect.Error](err)
	code := connect.CodeUnknown
	switch {
	case err == nil:
		return adapter.Result{Status: http.StatusOK}
	case rpcError != nil && rpcError.IsRemote():
		code = connect.CodeInternal
	case rpcError != nil:
		code = rpcError.Code()
	case errors.Is(err, context.Canceled):
		code = connect.CodeCanceled
	case errors.Is(err, context.DeadlineExceeded):
		code = connect.CodeDeadlineExceeded
	}
	_, isRejection := errors.AsType[*agent.Error](err)
	return adapter.Result{
		Status:            adapter.ConvertGRPCCode(uint32(code)),
		RejectedByLimiter: isRejection || rpcError != nil && rpcError.Code() == connect.CodeUnavailable && slices.ContainsFunc(rpcError.Details(), isRejectionDetail),
	}
}

func isRejectionDetail(detail *connect.ErrorDetail) bool {
	message, _ := connectproto.UnmarshalErrorDetail(detail) // A detail of an unknown type is not ours.
	info, _ := message.(*errdetails.ErrorInfo)
	return info.GetDomain() == protorpc.ErrorDomain
}
