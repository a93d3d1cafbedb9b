package e2e_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/airlock/airlock/internal/shell"
	"github.com/airlock/airlock/internal/testkit/rig"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// operation is one step, as shell for the sandbox and as calls for a plain copy.
type operation struct {
	script string
	direct func(root *os.Root) error
}

func randomOperation(random *rand.Rand) operation {
	pick := func(list ...string) string { return list[random.IntN(len(list))] }
	path := func() string {
		return filepath.Join(pick("", "", "d", "e", "d/e"), pick("a.txt", "old", "d", "e", "odd \n\xff'"))
	}
	p, other, content := path(), path(), fmt.Sprint(random.Int())
	q, otherQ := shell.Quote(p), shell.Quote(other)
	write := func(flag int) func(*os.Root) error {
		return func(root *os.Root) error {
			file, err := root.OpenFile(p, os.O_WRONLY|os.O_CREATE|flag, 0o644)
			if err != nil {
				return err
			}
			_, _ = file.WriteString(content)
			return file.Close()
		}
	}
	switch random.IntN(8) {
	case 0:
		return operation{"printf " + content + " > " + q, write(os.O_TRUNC)}
	case 1:
		return operation{"printf " + content + " >> " + q, write(os.O_APPEND)}
	case 2, 3:
		return operation{"mkdir " + q, func(root *os.Root) error { return root.Mkdir(p, 0o755) }}
	case 4:
		return operation{"rm -rf " + q, func(root *os.Root) error { return root.RemoveAll(p) }}
	case 5:
		return operation{"mv -nT " + q + " " + otherQ, func(root *os.Root) error {
			if _, err := root.Lstat(other); err == nil {
				return os.ErrExist
			}
			return root.Rename(p, other)
		}}
	case 6:
		return operation{"ln -sT nowhere/" + content + " " + q, func(root *os.Root) error { return root.Symlink("nowhere/"+content, p) }}
	}
	mode := 0o700 | os.FileMode(random.IntN(0o100))
	return operation{fmt.Sprintf("chmod %o %s", mode, q), func(root *os.Root) error { return root.Chmod(p, mode) }}
}

// Applying what random operations did in the sandbox equals doing them to a plain copy, and undoing equals the start.
func TestApplyEqualsADirectRunAndUndoTheStart(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o022))
	rig.Lanes(t, rig.Policy{"approvals.critical": "one"}, func(t *testing.T, r *rig.Rig, a *rig.Agent) {
		reviewer, applied := r.Reviewer(t), 0
		for seed := range uint64(25) {
			random, workspace, copied := rand.New(rand.NewPCG(seed, 1)), a.Path(fmt.Sprint(seed)), t.TempDir()+"/copy"
			for _, dir := range []string{workspace, copied} {
				for _, name := range []string{"a.txt", "d/old", "d/e/a.txt"} {
					rig.Write(t, filepath.Join(dir, name), name)
				}
			}
			root, err := os.OpenRoot(copied)
			rig.Check(t, err)
			var script []string
			for range 30 {
				if op := randomOperation(random); op.direct(root) == nil {
					script = append(script, op.script)
				}
			}
			rig.Check(t, root.Close())
			start := rig.Snapshot(t, workspace)
			job := a.Send(t, &pb.Request{Cwd: workspace, Command: "set -e\n" + strings.ReplaceAll(strings.Join(script, "\n"), "\xff", `'$'\xff''`)})
			wantOutput(t, job, "")
			start.Unchanged(t, workspace)
			if job.ChangeStatus == pb.ChangeHeld {
				rig.Want(t, approve(t, reviewer, job), pb.StatusCompleted, pb.ChangeApplied)
				applied++
			}
			if differences := rig.Snapshot(t, copied).Differences(rig.Snapshot(t, workspace)); len(differences) > 0 {
				t.Fatalf("seed %d: %q\nafter %s", seed, differences, job.Command)
			}
			if job.ChangeStatus == pb.ChangeHeld {
				_, err = reviewer.Undo(t.Context(), job.Id)
				rig.Check(t, err)
			}
			start.Unchanged(t, workspace)
		}
		if applied < 20 {
			t.Errorf("only %d cases changed anything", applied)
		}
	})
}
