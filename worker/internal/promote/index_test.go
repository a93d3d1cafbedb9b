//go:build linux

package promote

import (
	"os"
	"os/exec"
	"testing"
	"time"

	ot "github.com/airlock/airlock/worker/internal/changeset/overlaytest"
)

func TestOnlyARefreshOfTheIndexIsNoConflict(t *testing.T) {
	for _, when := range []string{"while it runs", "while it is held"} {
		for _, command := range []string{"status", "add"} {
			t.Run(command+" "+when, func(t *testing.T) {
				w := usual(t)
				git := func(args ...string) {
					ot.Check(t, exec.Command("git", append([]string{"-C", w.ws}, args...)...).Run())
				}
				git("init")
				git("add", "a.txt")
				host := func() {
					ot.Check(t, os.Chtimes(w.ws+"/a.txt", time.Unix(1e9, 0), time.Unix(1e9, 0)))
					git(command, ".")
				}
				if job := list(ot.Write(".git/index", "the job's")); when == "while it runs" {
					w.watched("job", job, host)
				} else {
					w.watched("job", job, func() {})
					host()
				}
				if command == "add" {
					w.refuses(w.tryCheck, "job", ".git/index")
					w.refuses(w.tryApply, "job", ".git/index")
					return
				}
				refreshed := w.look()[".git/index"].Content
				ot.Check(t, w.tryCheck("job"))
				w.apply("job")
				w.wantFiles(map[string]string{".git/index": "the job's"})
				w.undo("job")
				w.wantFiles(map[string]string{".git/index": refreshed})
			})
		}
	}
}
