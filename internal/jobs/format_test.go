package jobs

import (
	"os"
	"strings"
	"testing"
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
	job := event.Job
	if job.ID() != event.JobId || job.Agent() != "tidy-bot" || !job.Held() || job.Request.Command != "rm a.txt" || job.ChangeSet != job.Run() ||
		job.MeasuredTier != "high" || job.Result.Impact.FilesDeleted != 1 || job.Result.Approval.Required != 2 || job.CheckedAt.AsTime().Year() != 2026 {
		t.Errorf("the job reads as %v", job)
	}
	if event.Activity[0].Target != "/usr/bin/rm" || event.Changes[0].Path != "/work/a.txt" || event.Findings[0].Check != "deletion" || event.Decisions[0].Reviewer != "owner" {
		t.Errorf("the details read as %v", event)
	}
	data[1]++ // the version is the first field
	if _, err := Decode(data); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("a newer format gave %v", err)
	}
}
