package joblog

import (
	"os"
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/job"
)

func TestOpensAnEventOfFormat1(t *testing.T) {
	data, err := os.ReadFile("testdata/event-v1.binpb")
	if err != nil {
		t.Fatal(err)
	}
	event, err := Decode(data)
	if err != nil {
		t.Fatal(err)
	}
	j := event.Job
	if j.ID() != event.JobId || j.Agent() != "tidy-bot" || job.PhaseOf(j) != job.Held || j.Request.Command != "rm a.txt" || j.ChangeSet != j.Run() ||
		j.MeasuredTier != "high" || j.Result.Impact.FilesDeleted != 1 || j.Result.Approval.Required != 2 || j.CheckedAt.AsTime().Year() != 2026 {
		t.Errorf("the job reads as %v", j)
	}
	if event.Activity[0].Target != "/usr/bin/rm" || event.Changes[0].Path != "/work/a.txt" || event.Findings[0].Check != "deletion" || event.Decisions[0].Reviewer != "owner" {
		t.Errorf("the details read as %v", event)
	}
	data[1]++ // the version is the first field
	if _, err := Decode(data); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("a newer format gave %v", err)
	}
}
