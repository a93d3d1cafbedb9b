package review

import (
	"testing"

	"github.com/airlock/airlock/internal/record"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func TestAMessageLeadsWithWhatMatters(t *testing.T) {
	const (
		ran     = "Finished with exit code 0, and changed no files."
		failed  = "Finished with exit code 7, and changed no files."
		blocked = "Network layer: Blocked 1 attempt."
	)
	block := func(severity string) []*pb.Finding {
		return []*pb.Finding{{Severity: severity, Layer: pb.LayerNetwork, Blocked: true, Detail: "Blocked 1 attempt"}}
	}
	for want, r := range map[string]*pb.Result{
		ran + " No harm detected.": {Findings: block(pb.TierLow)},
		blocked + " " + ran:        {Findings: block(pb.TierMedium)},
		failed + " " + blocked:     {Findings: block(pb.TierLow), ExitCode: new(int32(7))},
		"The undo failed.":         {ChangeStatus: pb.ChangeApplied, Error: &pb.Error{Message: "the undo failed"}},
	} {
		r.Status = pb.StatusCompleted
		if got := Describe(&record.Job{Result: r}); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
