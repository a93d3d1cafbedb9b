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
func (c *console) drill(w http.ResponseWriter, r *http.Request, who person) error {
	if who.Role != registry.Reviewer {
		return protocol.Refusal(pb.CodeForbidden, "a drill runs jobs, and %s is an %s, who can only read", who.Name, who.Role)
	}
	var request struct {
		Lift []string `json:"lift"`
	}
	if err := decodeJSON(r, &request); err != nil {
		return err
	}
	on := drill.AllOn()
	for _, name := range request.Lift {
		if err := on.Lift(name); err != nil {
			return protocol.Refusal(pb.CodeInvalidRequest, "%.300v", err)
		}
	}
	if !c.drilling.TryLock() {
		return protocol.Retryable(pb.CodeRateLimited, 5*time.Second, "a drill is running already; try again when it has ended")
	}
	defer c.drilling.Unlock()
	c.Log.Info("running a drill", "user", who.Name, "lifted", request.Lift)
	out := newStream(w)
	// If the page has gone, the request's context ends the drill.
	summary, err := c.Drill(joblog.As(r.Context(), who.Name), on, func(row drill.Row) { _ = out.send(map[string]any{"row": row}) })
	if err != nil {
		_ = out.send(map[string]any{"error": err.Error()})
	} else {
		_ = out.send(map[string]any{"summary": summary})
	}
	return nil
}
