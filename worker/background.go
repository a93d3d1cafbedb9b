//go:build linux

package worker

import "github.com/airlock/airlock/worker/internal/sandbox"

// server is a background job, whose ports its session's later jobs can reach.
type server struct {
	session string
	peer    sandbox.Peer
}

// serveSession lets the session go on, now that its background job runs.
func (r *run) serveSession(peer sandbox.Peer) {
	r.mu.Lock()
	r.server = &server{r.job.Request.Session, peer}
	r.mu.Unlock()
	if err := r.Queue.Detach(r.ctx, r.agent, r.name); err != nil {
		r.Log.Warn("a session must wait for its background job", "job", r.job.ID(), "error", err)
	}
}

func (r *run) peers() []sandbox.Peer {
	if r.session == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	var peers []sandbox.Peer
	for _, other := range r.runs {
		if other.agent == r.agent && other.server != nil && other.server.session == r.job.Request.Session {
			peers = append(peers, other.server.peer)
		}
	}
	return peers
}
