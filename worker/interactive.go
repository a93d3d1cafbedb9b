//go:build linux

package worker

import (
	"regexp"
	"time"

	"github.com/airlock/airlock/internal/protocol"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/changeset"
)

// What was typed cannot be run again, so the checkpoints of a job with live input differ from other background jobs'.

func (l *live) interactive() bool { return protocol.Interactive(l.segment.plan.job.Request) }

// noteInput counts input as a use of the session, and a line as a command, whose changes are soon due at the gate.
func (l *live) noteInput(line bool) {
	if l.used.Store(time.Now().UnixNano()); line {
		l.typed.Store(true)
	}
}

// saveTyping takes a last checkpoint of an interactive job, before its worker stops.
func (l *live) saveTyping() {
	if !l.interactive() {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.ended {
		l.warn("show a job what has changed", l.follower.pull(true))
		l.checkpoint()
	}
}

// lockFile matches what git and editors keep only while someone works: git's locks, vim's swap files and emacs's locks.
var lockFile = regexp.MustCompile(`/\.git/.*\.lock$|/\.([^/]+\.)?sw[m-p]$|/\.#[^/]+$`)

// dropLockFiles keeps those out of an interactive job's checkpoint. On the host they would stop the user's own tools,
// and for good if the job were lost.
func (l *live) dropLockFiles(draft *changeset.Draft) {
	if !l.interactive() {
		return
	}
	for _, c := range draft.Changes() {
		if c.Op == pb.OpCreated && c.Kind != pb.KindDirectory && lockFile.MatchString(c.Path) {
			draft.Drop(c.Path)
		}
	}
}
