//go:build linux

package promote

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/airlock/airlock/worker/internal/changeset"
	ot "github.com/airlock/airlock/worker/internal/changeset/overlaytest"
)

const victimVar = "AIRLOCK_PROMOTE_VICTIM"

// runVictim promotes, and kills its own process at the nth checkpoint.
func runVictim(spec string) {
	args := strings.Split(spec, "\n")
	store, err := changeset.Open(args[0])
	if err != nil {
		panic(err)
	}
	p, err := New(store)
	if err != nil {
		panic(err)
	}
	left, _ := strconv.Atoi(args[3])
	p.checkpoint = func(string) error {
		if left--; left < 0 {
			_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
			select {}
		}
		return nil
	}
	switch args[1] {
	case "apply":
		_, err = p.Apply(Approved{Name: "job", Digest: args[2]})
	case "undo":
		_, err = p.Undo(Request{Name: "job", Round: 1})
	case "force":
		_, err = p.Undo(Request{Name: "job", Round: 1, Force: true})
	case "apply all", "undo all", "force all":
		err = p.all(args[1])
	default:
		err = p.Recover()
	}
	if err != nil {
		panic(err)
	}
	syscall.Exit(0)
}

// kill reports whether the verb was killed, rather than ending before its nth checkpoint.
func (w *world) kill(verb string, n int) bool {
	w.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, "/proc/self/exe")
	cmd.Env = append(os.Environ(), fmt.Sprintf("%s=%s\n%s\n%s\n%d", victimVar, w.store.Dir(), verb, w.digests["job"], n))
	out, err := cmd.CombinedOutput()
	if err != nil && (ctx.Err() != nil || cmd.ProcessState == nil || cmd.ProcessState.Exited()) {
		w.t.Fatalf("%s, to be killed at %d: %v\n%s", verb, n, err, out)
	}
	return err != nil
}

// busy holds a job with every kind of step, and returns the workspace before and after it.
func busy(t ot.T, wsDir, storeDir string) (w *world, before, after ot.Snapshot) {
	w = newWorld(t, wsDir, storeDir,
		ot.Write("edited", "old"), ot.Write("tree/sub/f", "f"), ot.Write("kind", "file"), ot.Grow("unhashed", 1<<21, "x"),
		ot.Write("readonly/f", "f"), ot.Chmod("readonly", 0o555), ot.Chmod("tree", 0o555), ot.Mkdir("mode"))
	after = w.hold("job",
		ot.Write("edited", "new"), ot.Remove("tree"), ot.Remove("kind"), ot.Write("kind/f", strings.Repeat("f", 9000)), ot.Chmod("kind", 0o500),
		ot.Remove("unhashed"), ot.Write("readonly/\xff", "g"), ot.Chmod("mode", 0o700))
	return w, w.look(), after
}

// either checks that the workspace is wholly one of two states, and reports whether it is the second.
func (w *world) either(what string, from, to ot.Snapshot) bool {
	w.t.Helper()
	got := w.look()
	if left, _ := w.names(journalDir); len(left) > 0 {
		w.t.Fatalf("%s: the journal of %v is left", what, left)
	}
	if maps.Equal(got.WithoutDirTimes(), to.WithoutDirTimes()) {
		return true
	}
	if !maps.Equal(got, from) {
		w.t.Fatalf("%s: the workspace is in neither state:\n got %v\nfrom %v\n  to %v", what, got, from, to)
	}
	return false
}

func eachLayout(t *testing.T, test func(t *testing.T, wsDir, storeDir string)) {
	ot.AsUser(t, func() {
		t.Run("one filesystem", func(t *testing.T) { dir := ot.Tmpfs(t, "size=64m"); test(t, dir, dir) })
		t.Run("two filesystems", func(t *testing.T) { test(t, ot.Tmpfs(t, "size=64m"), ot.Tmpfs(t, "size=64m")) })
	})
}

func TestKillAtEachStep(t *testing.T) {
	eachLayout(t, func(t *testing.T, wsDir, storeDir string) {
		for _, verb := range []string{"apply", "undo"} {
			outcomes := map[bool]int{}
			for n, killed := 0, true; killed; n++ {
				w, from, to := busy(t, wsDir, storeDir)
				retry := func() (bool, error) { return w.Apply(Approved{Name: "job", Digest: w.digests["job"]}) }
				if verb == "undo" {
					w.apply("job")
					from, to, retry = w.look(), from, func() (bool, error) { return w.undoOnce("job") }
				}
				killed = w.kill(verb, n)
				// Recovery is killed too, after each thing that it gets done.
				for at := 0; w.kill("recover", at); at++ {
				}
				done := w.either(fmt.Sprintf("%s killed at %d", verb, n), from, to)
				outcomes[done]++
				if already, err := retry(); err != nil || already != done || !w.either("tried again", from, to) {
					t.Fatalf("%s killed at %d, then tried again: already %t, error %v", verb, n, already, err)
				}
			}
			if outcomes[false] < 10 || outcomes[true] < 3 {
				t.Fatalf("%s: %d kills were rolled back and %d stood; the checkpoints are not being reached", verb, outcomes[false], outcomes[true])
			}
			t.Logf("%s: %d rolled back, %d stood", verb, outcomes[false], outcomes[true])
		}
	})
}

func TestFailureAtEachStep(t *testing.T) {
	eachLayout(t, func(t *testing.T, wsDir, storeDir string) {
		w, from, to := busy(t, wsDir, storeDir)
		for _, try := range []func(string) error{w.tryApply, w.tryUndo} {
			for n, done := 0, false; !done; n++ {
				left := n
				w.checkpoint = func(string) error {
					if left--; left == -1 {
						return syscall.ENOSPC
					}
					return nil
				}
				err := try("job")
				if done = w.either(fmt.Sprint("failure at ", n), from, to); done != (err == nil) || !done && !errors.Is(err, syscall.ENOSPC) {
					t.Fatalf("failure at %d: done is %t, but the error is %v", n, done, err)
				}
			}
			from, to = w.look(), from
		}
	})
}

func TestFullDisk(t *testing.T) {
	ot.AsUser(t, func() {
		for _, small := range []string{"both", "workspace", "store"} {
			full, roomy := ot.Tmpfs(t, "size=3m"), ot.Tmpfs(t, "size=16m")
			dirs := map[string][2]string{"both": {full, full}, "workspace": {full, roomy}, "store": {roomy, full}}[small]
			w, from, to := busy(t, dirs[0], dirs[1])
			for _, try := range []func(string) error{w.tryApply, w.tryUndo} {
				filler := filepath.Join(full, "filler")
				wantErr(t, os.WriteFile(filler, make([]byte, 4<<20), 0o600), syscall.ENOSPC)
				info, err := os.Stat(filler)
				ot.Check(t, err)
				// Room is made a page at a time, so that each write in turn is the one to fail.
				for pages := int64(0); ; pages++ {
					ot.Check(t, os.Truncate(filler, info.Size()-pages*int64(os.Getpagesize())))
					err := try("job")
					if done := w.either(small+" full", from, to); done && err == nil && pages > 0 {
						break
					} else if done || !errors.Is(err, syscall.ENOSPC) {
						t.Fatalf("%s with %d free pages: done is %t, and the error is %v", small, pages, done, err)
					}
				}
				from, to = w.look(), from
			}
		}
	})
}

// killMidway kills an apply once it has replaced the file "edited".
func killMidway(t *testing.T) (w *world, before ot.Snapshot) {
	dir := ot.Dir(t)
	w, before, _ = busy(t, dir, dir)
	for n := 0; w.look()["edited"].Content != "new"; n++ {
		ot.Check(t, w.Recover())
		w.kill("apply", n)
	}
	return w, before
}

func TestApplyRecoversANestedWorkspaceFirst(t *testing.T) {
	w, before := killMidway(t)
	job := w.start(ot.Job{Root: w.ws + "/mode", Ops: []ot.Op{ot.Write("f", "f")}})
	w.seal("inner", job.read("inner"))
	w.apply("inner")
	w.undo("inner")
	ot.Equal(t, "after another job", w.look(), before)
}

func TestRecoveryKeepsWhatTheHostWroteAfterTheCrash(t *testing.T) {
	w, before := killMidway(t)
	before["edited"] = ot.Do(t, w.ws, ot.Write("edited", "the user's"))["edited"]
	ot.Check(t, w.Recover())
	ot.Equal(t, "recovered", w.look(), before)
	rescued, _ := filepath.Glob(w.path(undoDir, ".rescued-job-*", "*.old"))
	if len(rescued) != 1 {
		t.Fatalf("rescued %v, want the older file", rescued)
	}
	if data, err := os.ReadFile(rescued[0]); err != nil || string(data) != "old" {
		t.Fatalf("the rescued file has %q, %v", data, err)
	}
}
