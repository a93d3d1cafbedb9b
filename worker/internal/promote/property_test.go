//go:build linux

package promote

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/airlock/airlock/worker/internal/changeset"
	ot "github.com/airlock/airlock/worker/internal/changeset/overlaytest"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
)

// runner runs jobs.
type runner struct {
	start func(*world, ot.Job) *running
	// sandboxed jobs are bound by file permissions, and gVisor cannot copy a FIFO up.
	sandboxed bool
}

var onOverlay = runner{start: (*world).start}

// opsOf draws operations on few names, so that they meet. "a-" sorts between "a" and "a/a".
func (r runner) opsOf(t *rapid.T, clock *int64, modes []int64, least int) []ot.Op {
	name := rapid.SampledFrom([]string{"a", "a-", "\xff\n\\x41"})
	path := rapid.Map(rapid.SliceOfN(name, 1, 3), func(names []string) string { return strings.Join(names, "/") })
	return rapid.SliceOfN(rapid.Custom(func(t *rapid.T) ot.Op {
		op := ot.Op{Path: path.Draw(t, "path"), Verb: rapid.SampledFrom([]string{
			"write", "remove", "rename", "mkdir", "write", "link", "rename", "chmod", "append", "symlink", "grow", "open", "fifo", "touch",
		}).Draw(t, "verb")}
		if r.sandboxed && op.Verb == "fifo" {
			op.Verb = "write"
		}
		switch op.Verb {
		case "rename", "link":
			op.Arg = path.Draw(t, "to")
		case "chmod":
			if op.N = rapid.SampledFrom(modes).Draw(t, "mode"); r.sandboxed {
				op.N |= 0o700
			}
		case "write", "append", "grow", "symlink":
			op.Arg, op.N = rapid.SampledFrom([]string{"x", "y", "../../out"}).Draw(t, "content"), 200_000
			fallthrough
		case "fifo", "touch":
			*clock += 1_000_000_007
			op.MTime = *clock
		}
		return op
	}), least, 16).Draw(t, "ops")
}

// chainProperty runs a session's jobs on an overlay and on a plain copy. Each
// job must see what the copy has, applying must give it, and undoing the start.
func chainProperty(r runner, wsDir string, storeDirs ...string) func(*rapid.T) {
	return func(t *rapid.T) {
		clock, modes := int64(1e18), []int64{0o555, 0o700, 0o1777, 0o755}
		w := newWorld(t, wsDir, rapid.SampledFrom(storeDirs).Draw(t, "store"))
		plain := w.ws + "-plain"
		ot.Check(t, os.Mkdir(plain, 0o755))
		// The start is built as a job is, with the workspace as that job's plain copy.
		setup := r.opsOf(t, &clock, modes, 6)
		ot.Job{Root: plain, Plain: w.ws, Ops: setup, Direct: true}.Run(t)
		states := []ot.Snapshot{ot.Do(t, w.ws)}

		// An ordinary user cannot compare with a directory of the host that it may not read.
		eager := rapid.Bool().Draw(t, "apply during the session")
		if !eager || tree.Privileged() {
			modes = append(modes, 0)
		}
		var names []string
		applied := 0
		applyNext := func() {
			w.apply(names[applied])
			applied++
			ot.Equal(t, "applied", ot.Do(t, w.ws).WithoutDirTimes(), states[applied].WithoutDirTimes())
		}
		for i := range rapid.IntRange(1, 4).Draw(t, "jobs") {
			name := fmt.Sprint("job", i)
			job := r.start(w, ot.Job{Plain: plain, Ops: r.opsOf(t, &clock, modes, 3)})
			view := job.result.View.WithoutDirTimes().WithoutLinks()
			ot.Equal(t, "the job's view", view, job.result.Plain.WithoutDirTimes().WithoutLinks())
			for eager && applied < len(names) && rapid.Bool().Draw(t, "apply while it runs") {
				applyNext()
			}
			draft := job.read(name)
			if eager || tree.Privileged() {
				before, err := ot.Take(draft.Before(), w.ws[1:])
				ot.Check(t, err)
				ot.Equal(t, "Before", before.WithoutDirTimes(), states[i].WithoutDirTimes().WithoutLinks())
				after, err := ot.Take(draft.After(), w.ws[1:])
				ot.Check(t, err)
				ot.Equal(t, "After", after.WithoutDirTimes(), view)
			}
			w.seal(name, draft)
			names, states = append(names, name), append(states, job.result.Plain)
			if rapid.Bool().Draw(t, "restack") {
				ot.Check(t, w.store.Restack(w.delta, names[applied:]...))
			} else {
				ot.Check(t, w.store.Stack(w.delta, name))
			}
		}
		ot.Check(t, w.store.Diff(io.Discard, "", names...))
		if rapid.Bool().Draw(t, "as a batch") {
			var batch []Approved
			for _, name := range names[applied:] {
				batch = append(batch, Approved{Name: name, Digest: w.digests[name]})
			}
			// If the commit fails, they are all rolled back.
			w.checkpoint = func(stage string) error { return map[string]error{"write " + receiptDir: os.ErrClosed}[stage] }
			_, err := w.Apply(batch...)
			wantErr(t, err, os.ErrClosed)
			ot.Equal(t, "rolled back", ot.Do(t, w.ws).WithoutDirTimes(), states[applied].WithoutDirTimes())
			w.checkpoint = func(string) error { return nil }
			_, err = w.Apply(batch...)
			ot.Check(t, err)
			applied = len(names)
			ot.Equal(t, "applied", ot.Do(t, w.ws).WithoutDirTimes(), states[applied].WithoutDirTimes())
		}
		for applied < len(names) {
			applyNext()
		}
		for applied--; applied >= 0; applied-- {
			w.undo(names[applied])
			got, want := ot.Do(t, w.ws), states[applied]
			if len(storeDirs) > 1 {
				// A copy to another filesystem parts a file from the names that stay.
				got, want = got.WithoutLinks(), want.WithoutLinks()
			}
			if applied > 0 || len(names) > 1 {
				got, want = got.WithoutDirTimes(), want.WithoutDirTimes()
			}
			ot.Equal(t, "undone", got, want)
		}
		ot.Check(t, changeset.RemoveAll(w.delta))
	}
}

func TestApplyEqualsADirectRunAndUndoTheStart(t *testing.T) {
	dir := ot.Dir(t)
	rapid.Check(t, chainProperty(onOverlay, dir, dir))
}

func TestTheSameForAnOrdinaryUserAndAcrossFilesystems(t *testing.T) {
	ot.AsUser(t, func() {
		// The held delta lies beside the store, so that stays on the disk, which has its attributes.
		rapid.Check(t, chainProperty(onOverlay, ot.Tmpfs(t, "size=256m"), ot.Dir(t), ot.Dir(t)))
	})
}

func TestTheSameForAnOrdinaryUser(t *testing.T) {
	ot.AsUser(t, func() {
		dir := ot.Dir(t)
		rapid.Check(t, chainProperty(onOverlay, dir, dir))
	})
}
