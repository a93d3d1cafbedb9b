// Package console serves the pages on which people review jobs, and the JSON
// that those pages read.
//
// Invariants:
//   - It decides nothing. Decisions, and reads of output and files, go to [Options.Verb]
//     under the person's own name, so roles and the gate hold as they do over NATS.
//     By itself it reads only what every reviewer and auditor may.
//   - It keeps no session. A login is a signed ticket, checked against the
//     registry on every request, so any monitor can serve any request and a
//     revocation takes effect at once.
//   - It never writes a user's text into HTML. The pages are static, and build
//     their content from text nodes (assets/js/dom.js).
package console

import (
	"cmp"
	"context"
	"embed"
	"errors"
	"io"
	"io/fs"
	"math"
	"net/http"
	"strconv"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/internal/audit"
	"github.com/airlock/airlock/internal/node"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/wirejson"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

//go:embed assets
var assets embed.FS

// maxBody leaves room for the ids of the largest combined diff.
const maxBody = 256 << 10

// codeLoginRequired is the console's own error code. The others are the protocol's.
const codeLoginRequired = "login_required"

// Options are what the console needs from its monitor.
type Options struct {
	*node.Node
	// Verb serves one verb of airlock.v1.job for a user who has logged in.
	Verb func(ctx context.Context, user string, verb protocol.Verb, request *pb.JobRequest) (proto.Message, error)
	// Audit feeds the charts and the history. It is nil where no ClickHouse is set.
	Audit *audit.Store
	Drill Drill
}

type console struct {
	Options
	tickets  tickets
	failures throttle
	drilling sync.Mutex // locked while a drill runs
}

// New returns the console's handler.
func New(options Options) (http.Handler, error) {
	c := &console{Options: options, tickets: newTickets(options.Config)}
	pages, _ := fs.Sub(assets, "assets") // it fails only for a malformed name
	mux := http.NewServeMux()
	mux.Handle("GET /", http.FileServerFS(pages))
	mux.HandleFunc("POST /api/login", c.login)
	mux.HandleFunc("POST /api/logout", c.logout)
	mux.Handle("GET /api/live", c.private(c.live))
	mux.Handle("GET /api/me", c.api(me))
	mux.Handle("GET /api/inbox", c.api(c.inbox))
	mux.Handle("GET /api/decided", c.api(c.decided))
	mux.Handle("GET /api/subject/{id}", c.api(c.subject))
	mux.Handle("POST /api/job/{verb}", c.api(c.verb))
	mux.Handle("GET /api/history/{list}", c.api(c.history))
	mux.Handle("GET /api/charts/{span}", c.api(c.charts))
	mux.Handle("GET /api/fleet", c.api(c.fleet))
	mux.Handle("GET /api/users", c.api(c.users))
	mux.Handle("GET /api/policy/{agent}", c.api(c.policy))
	mux.Handle("GET /api/policy/{agent}/history", c.api(c.policyHistory))
	mux.Handle("POST /api/drill", c.private(c.drill))
	return guard(options.Config.Console, mux)
}

// private makes a handler that needs a login. serve may return an error only before it has written.
func (c *console) private(serve func(http.ResponseWriter, *http.Request, person) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		who, err := c.identify(r)
		if err == nil {
			err = serve(w, r, who)
		}
		if err != nil {
			respond(w, nil, err)
		}
	})
}

// api wraps private for an endpoint that returns a single JSON value.
func (c *console) api(endpoint func(*http.Request, person) (any, error)) http.Handler {
	return c.private(func(w http.ResponseWriter, r *http.Request, who person) error {
		answer, err := endpoint(r, who)
		respond(w, answer, err)
		return nil
	})
}

func readBody(r *http.Request) ([]byte, error) {
	body, err := io.ReadAll(r.Body)
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, protocol.Refusal(pb.CodeTooLarge, "the request is larger than %d bytes", maxBody)
	}
	return body, err
}

func respond(w http.ResponseWriter, answer any, err error) {
	status := http.StatusOK
	if refusal := protocol.AsRefusal(err); refusal != nil {
		answer, status = refusal, cmp.Or(statuses[refusal.Code], http.StatusConflict)
		if refusal.RetryAfter != nil {
			w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(*refusal.RetryAfter))))
		}
	}
	body, err := wirejson.Marshal(answer)
	if err != nil {
		respond(w, nil, err)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(body) // the browser has left
}

// statuses are the HTTP statuses of refusals. Any other is a conflict.
var statuses = map[string]int{
	pb.CodeInvalidRequest: http.StatusBadRequest,
	codeLoginRequired:     http.StatusUnauthorized,
	pb.CodeForbidden:      http.StatusForbidden,
	pb.CodeNotFound:       http.StatusNotFound,
	pb.CodeTooLarge:       http.StatusRequestEntityTooLarge,
	pb.CodeRateLimited:    http.StatusTooManyRequests,
	pb.CodeUnavailable:    http.StatusServiceUnavailable,
}

// stream is an answer in JSON Lines, each of which is sent at once.
type stream struct{ w http.ResponseWriter }

func newStream(w http.ResponseWriter) stream {
	w.Header().Set("Content-Type", "application/jsonl")
	w.Header().Set("X-Accel-Buffering", "no") // nginx would hold the lines back
	return stream{w}
}

func (s stream) send(value any) error {
	line, err := wirejson.Marshal(value)
	if err != nil {
		return err
	}
	control := http.NewResponseController(s.w)
	if err := control.SetWriteDeadline(time.Now().Add(30 * time.Second)); err != nil {
		return err
	}
	if _, err := s.w.Write(append(line, '\n')); err != nil {
		return err
	}
	return control.Flush()
}
