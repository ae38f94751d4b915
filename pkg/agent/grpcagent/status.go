package grpcagent

import (
	"errors"
	"net/http"
	"strings"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"

	"github.com/spillway-go/spillway/pkg/adapter"
	"github.com/spillway-go/spillway/pkg/adapter/protorpc"
	"github.com/spillway-go/spillway/pkg/agent"
)

// ErrorDomain is the domain of the google.rpc.ErrorInfo in the status of a rejected call. Its
// reason is the decision's reason in upper case, such as QUOTA, and its metadata has the key "rule".
const ErrorDomain = protorpc.ErrorDomain

// rejectionError is both a gRPC status and an *agent.Error.
type rejectionError struct {
	cause  agent.Error
	status *status.Status
}

func (e *rejectionError) Error() string              { return e.status.Err().Error() }
func (e *rejectionError) GRPCStatus() *status.Status { return e.status }
func (e *rejectionError) Unwrap() error              { return &e.cause }

// convertRejection returns the error of a rejected call.
func convertRejection(rejection adapter.Rejection) error {
	d := rejection.Decision
	message, messages := protorpc.DescribeRejection(rejection)
	details := make([]protoadapt.MessageV1, len(messages))
	for i, detail := range messages {
		details[i] = protoadapt.MessageV1Of(detail)
	}
	e := &rejectionError{cause: agent.Error{Decision: d}, status: status.New(codes.Code(d.Reason.GRPCCode()), message)}
	if detailed, err := e.status.WithDetails(details...); err == nil {
		e.status = detailed
	}
	return e
}

// convertError describes the result of a call in HTTP's terms.
func convertError(err error) adapter.Reply {
	if err == nil {
		return adapter.Reply{Status: http.StatusOK}
	}
	s, ok := status.FromError(err)
	if !ok {
		s = status.FromContextError(err)
	}
	reply := adapter.Reply{Status: adapter.ConvertGRPCCode(uint32(s.Code()))}
	for _, detail := range s.Details() {
		switch detail := detail.(type) {
		case *errdetails.RetryInfo:
			reply.Retry = max(detail.GetRetryDelay().AsDuration(), 0)
		case *errdetails.ErrorInfo:
			if detail.GetDomain() == ErrorDomain {
				reply.Reason = strings.ToLower(detail.GetReason())
			}
		}
	}
	// Without details, these codes can also mean an oversized message or a broken connection.
	reply.Rejected = (s.Code() == codes.ResourceExhausted || s.Code() == codes.Unavailable) && (reply.Retry > 0 || reply.Reason != "")
	return reply
}

func convertHandlerError(err error) adapter.Result {
	reply := convertError(err)
	result := reply.Result()
	if _, isRejection := errors.AsType[*agent.Error](err); isRejection {
		result.RejectedByLimiter = true
	}
	return result
}
