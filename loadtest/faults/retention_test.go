//go:build linux

package main

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/joblog"
	"github.com/airlock/airlock/internal/registry"
	"github.com/airlock/airlock/internal/testkit/rig"
	"github.com/airlock/airlock/loadtest/internal/faults"
	"github.com/airlock/airlock/loadtest/internal/lab"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// kept lists what the pool's data directory has under a job's name.
func (s *site) kept(id string) (paths []string) {
	// What is removed during the walk gives an error, and is not kept.
	_ = fs.WalkDir(os.DirFS(filepath.Join(s.Volume.Dir, "pool")), ".", func(path string, _ fs.DirEntry, _ error) error {
		if strings.Contains(path, id) {
			paths = append(paths, path)
		}
		return nil
	})
	return paths
}

func TestOldDataIsCollectedAndHeldWorkIsNot(t *testing.T) {
	s := start(t, lab.Shape{ClickHouse: true})
	reviewer, err := s.User(s.ctx, "reviewer", registry.Reviewer)
	rig.Check(t, err)
	defer reviewer.Close()
	const chatter = "seq 100000" // too long for the result alone
	old := s.send("old", chatter)
	s.appliedOnce(old, "old")
	if kept := strings.Join(s.kept(old), " "); !strings.Contains(kept, "logs/") || !strings.Contains(kept, "sets/") || !strings.Contains(kept, "undo/") {
		t.Fatalf("at first the pool has only %s", kept)
	}
	rig.Check(t, s.SetPolicy(s.ctx, s.agent, namespaceLane, ""))
	held, err := s.agent.Settle(s.ctx, s.send("held", chatter), rig.Patience)
	rig.Check(t, err)
	rig.Want(t, held, pb.StatusAwaitingApproval, pb.ChangeHeld)

	for _, p := range s.Of(lab.Worker, lab.Monitor) {
		p.Settings = []string{"retention.jobs=1ms", "retention.output=1ms", "retention.undo=1ms"}
		rig.Check(t, p.Stop(s.ctx))
		rig.Check(t, p.Start(s.ctx))
	}
	rig.Eventually(t, "the old job's data and events are gone", func() bool {
		_, err := s.Node.Jobs.Get(s.ctx, old)
		return joblog.IsNotFound(err) && len(s.kept(old)) == 0
	})
	var output strings.Builder
	if err := s.agent.Logs(s.ctx, held.Id, "stdout", &output); err != nil || !strings.HasSuffix(output.String(), "\n100000\n") {
		t.Errorf("the held job's output has %d bytes: %v", output.Len(), err)
	}
	_, _ = reviewer.Approve(s.ctx, held.Id, "", "") // its events may be gone before the answer
	rig.Eventually(t, "the held job is applied", func() bool { return s.file("held") == "once\n" })

	verification, err := s.Audited(s.ctx)
	rig.Check(t, err)
	rows, err := lab.Query[faults.Row](s.ctx, s.Cluster, "SELECT id FROM jobs ORDER BY id", nil)
	if err != nil || !verification.OK || len(rows) != 2 || rows[0].ID != old {
		t.Fatalf("the audit has %v, %+v, %v", rows, verification, err)
	}
}
