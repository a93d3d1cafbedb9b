//go:build linux

package promote

import (
	"bytes"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/airlock/airlock/worker/internal/changeset"
	ot "github.com/airlock/airlock/worker/internal/changeset/overlaytest"
)

func TestMain(m *testing.M) {
	if spec := os.Getenv(victimVar); spec != "" {
		runVictim(spec)
	}
	// The command line, read later, can override these.
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "32")
	_ = flag.Set("rapid.shrinktime", "5s")
	_ = flag.Set("rapid.nofailfile", "true")
	ot.Main(m)
}

// world is a workspace with a store.
type world struct {
	*Promoter
	t         ot.T
	ws, delta string
	digests   map[string]string
	round     int
}

// newWorld makes the workspace in one directory and the store in another, which may be the same.
func newWorld(t ot.T, wsDir, storeDir string, start ...ot.Op) *world {
	t.Helper()
	wsDir, err := os.MkdirTemp(wsDir, "")
	ot.Check(t, err)
	storeDir, err = os.MkdirTemp(storeDir, "")
	ot.Check(t, err)
	w := &world{t: t, ws: wsDir + "/ws", delta: storeDir + "/layer", digests: map[string]string{}}
	ot.Check(t, os.Mkdir(w.ws, 0o755))
	store, err := changeset.Open(storeDir + "/store")
	ot.Check(t, err)
	w.Promoter, err = New(store)
	ot.Check(t, err)
	ot.Do(t, w.ws, start...)
	return w
}

// usual has a.txt and d/old.
func usual(t *testing.T, more ...ot.Op) *world {
	dir := ot.Dir(t)
	return newWorld(t, dir, dir, append([]ot.Op{ot.Write("a.txt", "a\n"), ot.Write("d/old", "old\n")}, more...)...)
}

// running is a job whose changes have not been read yet.
type running struct {
	*world
	root    changeset.Root
	started time.Time
	result  ot.Result
}

func (w *world) start(job ot.Job) *running {
	w.t.Helper()
	if job.Root == "" {
		job.Root = w.ws
	}
	job.Delta = changeset.DeltaOf(w.delta, job.Root)
	r := &running{world: w, root: changeset.Root{Path: job.Root, Delta: job.Delta}, started: changeset.Now()}
	r.result = job.Run(w.t)
	return r
}

func (r *running) read(name string) *changeset.Draft {
	r.t.Helper()
	draft := r.store.Begin(name, r.started, changeset.Limits{})
	ot.Check(r.t, draft.Read(r.root, bytes.NewReader(r.result.Stream)))
	return draft
}

func (w *world) seal(name string, draft *changeset.Draft) {
	w.t.Helper()
	digest, err := draft.Seal()
	ot.Check(w.t, err)
	w.digests[name] = digest
}

// hold runs a job, seals its set, and returns what the job saw at its end.
func (w *world) hold(name string, ops ...ot.Op) ot.Snapshot {
	w.t.Helper()
	r := w.start(ot.Job{Ops: ops})
	w.seal(name, r.read(name))
	return r.result.View
}

func (w *world) tryApply(name string) error {
	_, err := w.Apply(Approved{Name: name, Digest: w.digests[name]})
	return err
}

func (w *world) tryUndo(name string) error {
	_, err := w.request(Request{Name: name})
	return err
}

// Undo carries out one request.
func (p *Promoter) Undo(q Request) (Outcome, error) {
	outcomes, err := p.UndoAll([]Request{q})
	if err != nil {
		return Outcome{}, err
	}
	return outcomes[0], nil
}

// request asks for an undo, in a round of its own.
func (w *world) request(q Request) (Outcome, error) {
	w.round++
	q.Round = w.round
	return w.Undo(q)
}

// undoOnce is an undo's first round, which may be repeated.
func (w *world) undoOnce(name string) (already bool, err error) {
	outcome, err := w.Undo(Request{Name: name, Round: 1})
	return outcome.Already, err
}

func (w *world) apply(names ...string) {
	w.t.Helper()
	for _, name := range names {
		ot.Check(w.t, w.tryApply(name))
	}
}

func (w *world) undo(names ...string) {
	w.t.Helper()
	for _, name := range names {
		ot.Check(w.t, w.tryUndo(name))
	}
}

func (w *world) look() ot.Snapshot { return ot.Look(w.t, w.ws) }

// refuses checks that try is a conflict on the path, and changes nothing.
func (w *world) refuses(try func(string) error, name, path string) {
	w.t.Helper()
	before := w.look()
	var conflict *ConflictError
	if err := try(name); !errors.As(err, &conflict) || conflict.Path != filepath.Join(w.ws, path) {
		w.t.Fatalf("got %v, want a conflict on %s", err, path)
	}
	ot.Equal(w.t, "after a conflict", w.look(), before)
}

func wantErr(t ot.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}
