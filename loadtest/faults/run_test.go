//go:build linux

package main

import (
	"slices"
	"testing"
	"time"

	"github.com/airlock/airlock/internal/testkit/rig"
	"github.com/airlock/airlock/loadtest/internal/faults"
)

func TestShortFaultRun(t *testing.T) {
	t.Parallel()
	const jobs = 315
	report, err := faults.Run(t.Context(), faults.Options{Jobs: jobs, Seed: 1, Hold: 2 * time.Second, Progress: t.Output()})
	t.Log(report)
	rig.Check(t, err)
	if len(report.Violations) > 0 || report.Jobs != jobs {
		t.Fatal("a guarantee was broken")
	}
	// A cluster that failed every job would break none.
	if report.Outcomes["completed, changes applied"] < jobs*3/4 || report.Outcomes["rejected, changes discarded"] == 0 || len(report.Lanes) != 2 {
		t.Fatal("too few jobs did what the plan asked")
	}

	// The checker reads this evidence: each file that is doubled is found.
	for path, content := range report.Evidence.Files {
		report.Evidence.Files[path] = content + content
	}
	doubled := slices.DeleteFunc(faults.Check(report.Evidence), func(v faults.Violation) bool { return v.Kind != faults.AppliedTwice })
	if len(doubled) != report.Outcomes["completed, changes applied"] {
		t.Fatalf("the checker found %d doubled jobs", len(doubled))
	}
}
