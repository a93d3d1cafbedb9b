package job

import (
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
)

// A job that takes live input may last for hours, and cannot be run again. So it is a background job from
// its start, whose changes meet the gate at checkpoints. Those need a session, so it gets one if it has none.

func makeInteractive(j *record.Job) {
	q := j.Request
	if !protocol.Interactive(q) {
		return
	}
	if q.Session == "" {
		q.Session = ownSession(j)
	}
	q.Background, q.BackgroundAfter = true, ""
	j.Result.Session, j.Result.Background = new(q.Session), new(true)
}

func ownSession(j *record.Job) string { return "job-" + j.ID() }

// HasOwnSession reports whether a job's session is there only for its checkpoints, so that no process may outlive it.
func HasOwnSession(j *record.Job) bool { return j.GetRequest().GetSession() == ownSession(j) }
