//go:build linux

package worker

import (
	"slices"
	"time"

	"github.com/airlock/airlock/internal/lane"
	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// warm boots gVisor for a session that has just got a home, while its client readies the first command.
// It is only a guess, so that command meets any error again and reports it.
func (w *worker) warm(f *work.Files, rules *policy.Policy) {
	if allowed := rules.Sandbox; allowed.Image != "" || len(allowed.Images) > 0 || !slices.Contains(w.lanes, string(lane.GVisor)) {
		return // only the command tells its image
	}
	r := w.newRun(f.Agent, "")
	defer r.abort(nil)
	p, err := w.prepare(r, &record.Job{
		Policy: f.Policy, Request: &pb.Request{Session: f.Request.Session}, Result: &pb.Result{Agent: f.Agent, Lane: string(lane.GVisor)},
	})
	if err != nil {
		p.cache.Close() // a step that fails may have opened it
		return
	}
	defer p.cache.Close()
	command, err := p.command()
	if err != nil {
		return
	}
	// A command that comes at once boots what it needs, and a second boot would only slow that one.
	const atOnce = 40 * time.Millisecond
	time.AfterFunc(atOnce, func() {
		if !w.runsFor(f.Agent, f.Request.Session) {
			w.sandboxes.Expect(w.specOf(p), command.Deltas, command.Private)
		}
	})
}

func (w *worker) runsFor(agent, session string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, r := range w.runs {
		if r.agent == agent && r.session == session {
			return true
		}
	}
	return false
}
