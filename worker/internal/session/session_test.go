package session_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/record"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/session"
)

func TestOpensFormat1AndRefusesANewerOne(t *testing.T) {
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("testdata/v1")); err != nil {
		t.Fatal(err)
	}
	read := func() (session.State, error) {
		return session.Of(dir, "s").Update(t.Context(), func(*session.State) error { return nil })
	}
	st, err := read()
	if err != nil || st.Workspace != "/w" || string(st.Cwd) != "/w/d" || string(st.Env["A"]) != "1" || !slices.Equal(st.Chain, []session.Link{{Job: "J", Set: "J-1"}}) {
		t.Fatalf("%+v, %v", st, err)
	}
	if err := os.WriteFile(filepath.Join(dir, "sessions/s/state.json"), []byte(`{"version":2}`), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := read(); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("format 2: %v", err)
	}
}

// The log ends the jobs after a rejected one a moment later. The chain must not show them meanwhile.
func TestPruneDropsWhatBuiltOnADiscardedJob(t *testing.T) {
	job := func(id, after, changes string) *record.Job {
		return &record.Job{After: after, ChangeSet: id + "-1", Result: &pb.Result{Id: id, ChangeStatus: changes}}
	}
	log := map[string]*record.Job{"A": job("A", "", "held"), "B": job("B", "A", "discarded"), "C": job("C", "B", "held"), "D": job("D", "C", "approved")}
	var st session.State
	for _, id := range []string{"A", "B", "C", "D", "unknown"} {
		st.Chain = append(st.Chain, session.Link{Job: id, Set: id + "-1"})
	}
	held, err := st.Prune(func(id string) (*record.Job, error) { return log[id], nil })
	if err != nil || len(held) != 1 || held[0].Job != "A" || len(st.Chain) != 1 {
		t.Errorf("%v, %v", held, err)
	}
}
