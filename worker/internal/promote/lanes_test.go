//go:build linux

package promote

import (
	"bytes"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/airlock/airlock/internal/lane"
	"github.com/airlock/airlock/internal/runtimes"
	"github.com/airlock/airlock/internal/testkit"
	"github.com/airlock/airlock/worker/internal/changeset"
	ot "github.com/airlock/airlock/worker/internal/changeset/overlaytest"
	"github.com/airlock/airlock/worker/internal/sandbox"
	"github.com/airlock/airlock/worker/internal/upper"
)

// gVisor has an overlay of its own, which renames directories and stamps them differently.
func TestTheSameInBothLanes(t *testing.T) {
	programs := testkit.Runtimes(t, runtimes.Runsc, runtimes.Bwrap, runtimes.Guest)
	self, err := os.Executable()
	ot.Check(t, err)
	// A check boots a sandbox, so there are a quarter as many.
	checks := flag.Lookup("rapid.checks").Value
	defer func(was string) { _ = checks.Set(was) }(checks.String())
	ot.Check(t, checks.Set(fmt.Sprint(checks.(flag.Getter).Get().(int)/4)))

	for _, lane := range []lane.Lane{lane.Namespace, lane.GVisor} {
		t.Run(string(lane), func(t *testing.T) {
			dir := ot.Dir(t)
			manager, err := sandbox.NewManager(sandbox.Config{Runsc: programs.Runsc, Bwrap: programs.Bwrap, Guest: programs.Guest, Dir: ot.Dir(t), MemoryBudget: 128 << 20})
			ot.Check(t, err)
			defer func() { _ = manager.Close() }()
			run := func(w *world, job ot.Job) *running {
				r := &running{world: w, root: changeset.Root{Path: w.ws, Delta: changeset.DeltaOf(w.delta, w.ws)}}
				plain := ot.Job{Root: job.Plain, Plain: job.Plain, Ops: job.Ops, Direct: true}.Run(w.t)
				spec := sandbox.Spec{
					Lane: lane, Agent: "test", Read: []string{self}, Write: []string{w.ws}, Home: "/home/test",
					StateDir: filepath.Dir(w.delta), Subprocess: true, Reuse: true,
				}
				var stream, stdout, stderr bytes.Buffer
				before := ot.Do(w.t, w.ws)
				r.started = changeset.Now()
				r.result = ot.Job{Root: w.ws, Ops: plain.Done, Direct: true}.RunIn(w.t, func(env []string, stdin []byte) []byte {
					outcome, err := manager.Run(t.Context(), spec, sandbox.Job{
						Argv: []string{self}, Env: env, Stdin: stdin, Stdout: &stdout, Stderr: &stderr, Timeout: 2 * time.Minute,
						Deltas:  map[string]string{w.ws: r.root.Delta},
						Collect: func(_ string, delta io.Reader) error { _, err := stream.ReadFrom(delta); return err },
					})
					ot.Check(w.t, err)
					outcome.Release(true)
					if outcome.ExitCode != 0 || outcome.Lane != lane {
						w.t.Fatalf("%+v: %s", outcome, &stderr)
					}
					return stdout.Bytes()
				})
				ot.Equal(w.t, "the host after the job", ot.Do(w.t, w.ws), before)
				if stream.Len() == 0 {
					empty := upper.NewEncoder(&stream)
					_ = empty.Add(upper.Entry{Kind: upper.Dir, Path: ".", Mode: 0o755, ModTime: r.started})
					ot.Check(w.t, empty.Close())
				}
				r.result.Stream, r.result.Plain = stream.Bytes(), plain.View
				return r
			}
			// A harmless job shows that the sandbox holds, before any job deletes.
			probe := newWorld(t, dir, dir)
			run(probe, ot.Job{Plain: ot.Dir(t), Ops: []ot.Op{ot.Write("probe", "")}})
			rapid.Check(t, chainProperty(runner{start: run, sandboxed: true}, dir, dir))
		})
	}
}
