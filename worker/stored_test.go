//go:build linux

package worker

import (
	"crypto/rand"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/node"
	"github.com/airlock/airlock/internal/routine"
	"github.com/airlock/airlock/worker/internal/changeset"
)

func TestApprovedContentCountsTowardTheAgentsBound(t *testing.T) {
	const mib = 1 << 20
	store, err := changeset.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	link := &node.Link{Config: &config.Config{}, Log: slog.New(slog.DiscardHandler)}
	link.Config.Retention.AgentBytes = 3*mib + mib/2
	w := &worker{Link: link, group: routine.NewGroup(t.Context()), data: t.TempDir(), store: store}
	defer w.group.Stop()
	dir := filepath.Join(w.agentDir("bot"), approvalsDir)
	// Each job has no session and leaves nothing else. The fourth passes the bound.
	for i, want := range []int64{1, 2, 3, 0} {
		r, page := &run{agent: "bot", name: "J-1"}, make([]byte, mib)
		_, _ = rand.Read(page) // so that no file system compresses it
		if err := errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(filepath.Join(dir, rand.Text()), page, 0o600)); err != nil {
			t.Fatal(err)
		}
		r.stored.remembered.Add(mib)
		w.enterInLedger(r, false, false)
		pages, _ := os.ReadDir(dir)
		if kept, _ := w.ledger("bot").Estimate(); kept/mib != want || int64(len(pages)) != want {
			t.Fatalf("after job %d, %d bytes are counted for %d files", i, kept, len(pages))
		}
	}
}
