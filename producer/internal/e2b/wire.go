package e2b

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"connectrpc.com/connect"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/routine"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Codes of refusals that only the front makes.
const (
	codeUnauthenticated = "unauthenticated"
	codeUnsupported     = "unsupported"
	codeGone            = "gone"
	codeNoPort          = "no_port"
	codeExists          = "exists"
	codeTimeout         = "timeout"
)

var errGone = protocol.Refusal(codeGone, "The sandbox was not found")

// answer is a refusal as a status for plain calls, and as a code for Connect's.
type answer struct {
	status int
	code   connect.Code
}

// Clients take 502 and Unavailable to mean that the sandbox has ended, so an outage must have neither.
var (
	outage  = answer{http.StatusServiceUnavailable, connect.CodeInternal}
	answers = map[string]answer{
		pb.CodeInvalidRequest:  {http.StatusBadRequest, connect.CodeInvalidArgument},
		pb.CodeBadWorkspace:    {http.StatusBadRequest, connect.CodeInvalidArgument},
		pb.CodeTooLarge:        {http.StatusRequestEntityTooLarge, connect.CodeInvalidArgument},
		codeUnauthenticated:    {http.StatusUnauthorized, connect.CodeUnauthenticated},
		pb.CodeForbidden:       {http.StatusForbidden, connect.CodePermissionDenied},
		pb.CodePolicyDenied:    {http.StatusForbidden, connect.CodePermissionDenied},
		pb.CodeAgentPaused:     {http.StatusForbidden, connect.CodePermissionDenied},
		pb.CodeNotFound:        {http.StatusNotFound, connect.CodeNotFound},
		codeExists:             {http.StatusConflict, connect.CodeAlreadyExists},
		pb.CodeConflict:        {http.StatusConflict, connect.CodeAborted},
		pb.CodeWrongState:      {http.StatusConflict, connect.CodeFailedPrecondition},
		pb.CodeRateLimited:     {http.StatusTooManyRequests, connect.CodeResourceExhausted},
		pb.CodeBacklogFull:     {http.StatusTooManyRequests, connect.CodeResourceExhausted},
		pb.CodeBudgetExhausted: {http.StatusTooManyRequests, connect.CodeResourceExhausted},
		pb.CodeQuotaExceeded:   {http.StatusInsufficientStorage, connect.CodeFailedPrecondition},
		pb.CodeDiskFull:        {http.StatusInsufficientStorage, connect.CodeFailedPrecondition},
		codeUnsupported:        {http.StatusNotImplemented, connect.CodeUnimplemented},
		codeGone:               {http.StatusBadGateway, connect.CodeUnavailable},
		codeNoPort:             {http.StatusBadGateway, connect.CodeUnavailable},
		codeTimeout:            {http.StatusGatewayTimeout, connect.CodeDeadlineExceeded},
	}
)

func codeOf(err error) string { return protocol.AsRefusal(err).GetCode() }

func invalid(format string, args ...any) error {
	return protocol.Refusal(pb.CodeInvalidRequest, format, args...)
}

func unsupported(what string) error {
	return protocol.Refusal(codeUnsupported, "Airlock does not support %s", what)
}

func refuseCall(_ http.ResponseWriter, r *http.Request) error {
	return protocol.Refusal(codeUnsupported, "Airlock does not support %s %.200s", r.Method, r.URL.EscapedPath())
}

// explain returns what a client is told of an error. Once the call's context has ended, its cause is the true one.
func explain(ctx context.Context, err error) (*pb.Error, answer) {
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if large, ok := errors.AsType[*http.MaxBytesError](err); ok {
		err = protocol.Refusal(pb.CodeTooLarge, "the body is over the limit of %d bytes", large.Limit)
	} else if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		err = protocol.Refusal(codeTimeout, "the call's time is up")
	}
	refusal := protocol.AsRefusal(err)
	return refusal, cmp.Or(answers[refusal.Code], outage)
}

func rpcError(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	refusal, answer := explain(ctx, err)
	return connect.NewError(answer.code, refusal)
}

// handler answers an error in the form that the call's client reads.
type handler func(http.ResponseWriter, *http.Request) error

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := h(w, r); err != nil {
		writeError(w, r, err)
	}
}

func writeError(w http.ResponseWriter, r *http.Request, err error) {
	if strings.HasPrefix(r.URL.Path, processService) || strings.HasPrefix(r.URL.Path, fileService) {
		_ = connect.NewErrorWriter(rpcOptions).Write(w, r, rpcError(r.Context(), err)) // the client has gone
		return
	}
	refusal, answer := explain(r.Context(), err)
	if refusal.RetryAfter != nil {
		w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(refusal.GetRetryAfter()))))
	}
	body := map[string]any{"code": answer.status, "message": refusal.Message}
	if to, err := targetOf(r); err == nil && to.id != "" && to.port != controlPort {
		body["sandboxId"], body["port"] = to.id, to.port
	}
	_ = reply(w, answer.status, body)
}

func reply(w http.ResponseWriter, status int, body any) error {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // the client has gone
	return nil
}

// decode reads a JSON body, which may be empty. An unknown field may ask for something, so it is refused.
func decode(w http.ResponseWriter, r *http.Request, into any) error {
	decoder := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxMessage))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil && !errors.Is(err, io.EOF) {
		return badBody(err)
	}
	return nil
}

// jsonCodec lets Connect carry plain structs, which are written as protobuf's JSON would be.
type jsonCodec string

func (c jsonCodec) Name() string                     { return string(c) }
func (jsonCodec) Marshal(v any) ([]byte, error)      { return json.Marshal(v) }
func (jsonCodec) Unmarshal(data []byte, v any) error { return json.Unmarshal(data, v) }

var rpcOptions = connect.WithHandlerOptions(
	connect.WithCodec(jsonCodec("json")), connect.WithCodec(jsonCodec("json; charset=utf-8")),
	connect.WithReadMaxBytes(maxMessage), connect.WithCompressMinBytes(math.MaxInt),
)

type nothing struct{}

// serveRPC serves one of a sandbox's Connect calls.
func (f *front) serveRPC(name string, h http.Handler) {
	f.sandbox.Handle(name, http.MaxBytesHandler(h, 2*maxMessage)) // Connect reads past its own limit, to report the size
}

func unary[Q, R any](f *front, name string, serve func(context.Context, call, *Q) (R, error)) {
	f.serveRPC(name, connect.NewUnaryHandlerSimple(name, func(ctx context.Context, q *Q) (*R, error) {
		r, err := serve(ctx, callOf(ctx), q)
		return &r, rpcError(ctx, err)
	}, rpcOptions))
}

// keepAliveEvery is within the time after which proxies drop a silent connection.
const keepAliveEvery = 20 * time.Second

// streaming serves a call that answers with many messages. keepAlive is sent now and then, once the first has been.
func streaming[Q, R any](f *front, name string, keepAlive R, serve func(ctx context.Context, c call, q *Q, send func(R) error) error) {
	f.serveRPC(name, connect.NewServerStreamHandlerSimple(name, func(ctx context.Context, q *Q, stream *connect.ServerStream[R]) error {
		var mu sync.Mutex
		var pinging sync.WaitGroup
		write := func(r R) error {
			mu.Lock()
			defer mu.Unlock()
			return stream.Send(&r)
		}
		open, cancel := context.WithCancel(ctx)
		defer pinging.Wait()
		defer cancel()
		ping := sync.OnceFunc(func() {
			pinging.Go(func() {
				for routine.Sleep(open, keepAliveEvery) && write(keepAlive) == nil {
				}
			})
		})
		return rpcError(ctx, serve(ctx, callOf(ctx), q, func(r R) error {
			defer ping()
			return write(r)
		}))
	}, rpcOptions))
}
