//go:build linux

package changeset_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	airlockv1 "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/changeset"
	ot "github.com/airlock/airlock/worker/internal/changeset/overlaytest"
)

func TestMain(m *testing.M) { ot.Main(m) }

// world is a workspace that has a.txt and d/old, with a store.
type world struct {
	*changeset.Store
	t              *testing.T
	dir, ws, delta string
	limits         changeset.Limits
}

func newWorld(t *testing.T, more ...ot.Op) *world {
	dir := ot.Dir(t)
	store, err := changeset.Open(dir + "/store")
	ot.Check(t, errors.Join(err, os.Mkdir(dir+"/ws", 0o755)))
	w := &world{Store: store, t: t, dir: dir, ws: dir + "/ws", delta: dir + "/layer"}
	ot.Do(t, w.ws, append([]ot.Op{ot.Write("a.txt", "a\n"), ot.Write("d/old", "old\n")}, more...)...)
	return w
}

func (w *world) try(name string, ops ...ot.Op) (*changeset.Draft, error) {
	root := changeset.Root{Path: w.ws, Delta: changeset.DeltaOf(w.delta, w.ws)}
	draft := w.Begin(name, changeset.Now(), w.limits)
	w.t.Cleanup(draft.Discard)
	return draft, draft.Read(root, bytes.NewReader(ot.Job{Root: root.Path, Delta: root.Delta, Ops: ops}.Run(w.t).Stream))
}

func (w *world) run(ops ...ot.Op) *changeset.Draft {
	w.t.Helper()
	draft, err := w.try("job", ops...)
	ot.Check(w.t, err)
	return draft
}

// hold seals a job's set and adds it to the held delta.
func (w *world) hold(name string, ops ...ot.Op) {
	w.t.Helper()
	draft, err := w.try(name, ops...)
	ot.Check(w.t, err)
	_, err = draft.Seal()
	ot.Check(w.t, errors.Join(err, w.Stack(w.delta, name)))
}

// brief writes changes as "op kind path", with paths relative to the workspace.
func (w *world) brief(changes []*airlockv1.Change) string {
	var lines []string
	for _, c := range changes {
		line := fmt.Sprint(c.Op, " ", c.Kind, " ", c.Path)
		if c.OldPath != "" {
			line += " from " + c.OldPath
		}
		if c.MetadataOnly {
			line += " (metadata)"
		}
		lines = append(lines, strings.ReplaceAll(strings.ReplaceAll(line, w.ws+"/", ""), w.ws, "."))
	}
	return strings.Join(lines, "; ")
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got\n%v\nwant\n%v", got, want)
	}
}

func wantErr(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}
