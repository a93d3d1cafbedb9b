//go:build linux

package worker

import (
	"slices"

	"github.com/airlock/airlock/internal/lane"
	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// warm boots gVisor for a session that has just got a home, whose first command is about to come.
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
	defer p.cache.Close()
	if err != nil {
		return
	}
	if command, err := p.command(); err == nil {
		w.sandboxes.Expect(w.specOf(p), command.Deltas, command.Private)
	}
}
