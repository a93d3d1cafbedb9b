package console

import (
	"context"
	"net/http"
	"time"

	"github.com/airlock/airlock/internal/drill"
	"github.com/airlock/airlock/internal/joblog"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/registry"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Drill is [drill.Run] with its dependencies, among them a client that a monitor does not have.
type Drill func(ctx context.Context, on drill.Switches, each func(drill.Row)) (drill.Summary, error)

// drill runs a drill, and streams its rows and then its summary or its error.
func (c *console) drill(w http.ResponseWriter, r *http.Request) {
	who, on, err := c.admitDrill(r)
	if err != nil {
		respond(w, nil, err)
		return
	}
	defer func() { <-c.drilling }()
	out := newStream(w)
	// If the page has gone, the request's context ends the drill.
	summary, err := c.Drill(joblog.As(r.Context(), who.Name), on, func(row drill.Row) { _ = out.send(map[string]any{"row": row}) })
	if err != nil {
		_ = out.send(map[string]any{"error": err.Error()})
		return
	}
	_ = out.send(map[string]any{"summary": summary})
}

// admitDrill takes the token of c.drilling, unless it fails.
func (c *console) admitDrill(r *http.Request) (who person, on drill.Switches, err error) {
	who, err = c.identify(r)
	if err != nil {
		return who, on, err
	}
	if who.Role != registry.Reviewer {
		return who, on, protocol.Refusal(pb.CodeForbidden, "a drill runs jobs, and %s is an %s, who can only read", who.Name, who.Role)
	}
	var request struct {
		Lift []string `json:"lift"`
	}
	if err := decodeJSON(r, &request); err != nil {
		return who, on, err
	}
	on = drill.AllOn()
	for _, name := range request.Lift {
		if err := on.Lift(name); err != nil {
			return who, on, protocol.Refusal(pb.CodeInvalidRequest, "%.300v", err)
		}
	}
	select {
	case c.drilling <- struct{}{}:
		c.Log.Info("running a drill", "user", who.Name, "lifted", request.Lift)
		return who, on, nil
	default:
		return who, on, protocol.Retryable(pb.CodeRateLimited, 5*time.Second, "a drill is running already; try again when it has ended")
	}
}
