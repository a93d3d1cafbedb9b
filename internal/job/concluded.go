package job

import (
	"github.com/airlock/airlock/internal/record"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Concluded reports whether this is the state in which a job became final. The later ones are steps of an undo: asked
// for, done or refused.
func Concluded(j *record.Job) bool {
	r := j.GetResult()
	if r == nil || !r.Final() {
		return false
	}
	return j.Undo == nil && j.UndoRequestedBy == "" && r.ChangeStatus != pb.ChangeUndone && (r.ChangeStatus != pb.ChangeApplied || r.Error == nil)
}
