//go:build linux

package worker

import (
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/worker/internal/sandbox"
)

// server is a background job, whose ports its session's later jobs can reach.
type server struct {
	session string
	peer    sandbox.Peer
}

// serveSession lets the session go on, now that its background job runs.
func (w *worker) serveSession(r *run, session string, peer sandbox.Peer) {
	w.mu.Lock()
	r.server = &server{session, peer}
	w.mu.Unlock()
	if err := w.Queue.Detach(r.ctx, r.agent, r.name); err != nil {
		w.Log.Warn("a session must wait for its background job", "job", record.JobOf(r.name), "error", err)
	}
}

func (w *worker) peers(r *run, session string) (peers []sandbox.Peer) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, other := range w.runs {
		if other.agent == r.agent && other.server != nil && other.server.session == session {
			peers = append(peers, other.server.peer)
		}
	}
	return peers
}
