package sandbox

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/airlock/airlock/internal/lane"
	airlockv1 "github.com/airlock/airlock/proto/airlock/v1"
)

// look tries each name as well as listing it, takes a lock as git does, and runs long enough to be worth a watcher.
const look = `: > d/lock; rm d/lock; for f in {.,d,e}/{a,b,sub/a}; do [ -x $f ] && echo runs $f; cat $f 2>/dev/null; done
find . -path ./many -prune -o -printf '%p %y %m\n' | LC_ALL=C sort; stat -c '%n %Y' e; sleep .02`

func TestWarmLookupsNeverHideAChange(t *testing.T) {
	bothLanes(t, func(t *testing.T, w *world) {
		for i := range 2 * smallTree {
			w.write(fmt.Sprint(w.ws, "/many/", i), "")
		}
		w.write(w.ws+"/e/a", "a\n")
		random := rand.New(rand.NewPCG(1, 2))
		pick := func(from ...string) string { return from[random.IntN(len(from))] }
		steps, watched := map[lane.Lane]int{lane.Namespace: 40, lane.GVisor: 6}[w.spec.Lane], 0
		for step := range steps {
			for range 2 {
				host := exec.Command("bash", "-c", strings.TrimPrefix(look, ": > d/lock; rm d/lock;"))
				host.Dir = w.ws
				want, err := host.Output()
				w.must(err)
				if r := w.prints(look, string(want)); w.spec.Lane == lane.Namespace && len(r.uppers) > 0 && step > 0 {
					t.Errorf("step %d: a job that only looked has changed %v", step, r.uppers)
				}
				time.Sleep(10 * time.Millisecond) // for the watcher to start
			}
			watched += len(w.manager.lent)
			dir := w.ws + pick("", "/d", "/e")
			name := dir + pick("/a", "/b", "/sub/a")
			switch step % 8 { // what fails has found nothing to change
			case 0:
				w.write(name, fmt.Sprintln(step))
			case 1:
				_ = os.Remove(name)
			case 2:
				w.write(dir+"/new", fmt.Sprintln(step))
				_ = os.Rename(dir+"/new", name)
			case 3:
				_ = os.Chmod(w.ws+"/e/a", os.FileMode(0o644+0o100*(step/8%2)))
			case 4:
				_ = os.RemoveAll(dir + "/sub")
			case 5:
				w.must(os.Rename(w.ws+"/d", w.dir+"/gone"+fmt.Sprint(step)))
				w.write(w.ws+"/d/b", fmt.Sprintln(step))
			case 6:
				w.write(w.ws+"/e/passing", "")
				w.must(os.Remove(w.ws + "/e/passing"))
			case 7: // a job's own change, which nobody applies
				script := []string{"chmod 700 e", "touch -d 2001-01-01 e", "echo x > e/b", "rm -r e; mkdir e", "mkdir e/sub2"}[step/8]
				if r := w.prints(script, ""); len(r.uppers[w.ws]) == 0 {
					t.Errorf("%s changed nothing", script)
				}
			}
		}
		if w.spec.Lane == lane.Namespace && watched == 0 {
			t.Error("the workspace was never watched")
		}
	})
}

func TestAWarmCopyHasAllThatTheHostAppended(t *testing.T) {
	w := newWorld(t, lane.Namespace)
	for i := range 2 * smallTree {
		w.write(fmt.Sprint(w.ws, "/many/", i), "")
	}
	w.must(os.Link(w.ws+"/d/old", w.dir+"/link"))
	for _, c := range [][2]string{{"a.txt", w.ws + "/a.txt"}, {"d/old", w.dir + "/link"}, {"late", w.dir + "/late"}} {
		w.write(w.ws+"/"+c[0], "short\n")
		for range 5 {
			w.prints("cat "+c[0]+"; sleep .03", "short\n")
			time.Sleep(30 * time.Millisecond) // for the watcher to start
		}
		_ = os.Link(w.ws+"/"+c[0], c[1]) // only the last is missing
		w.write(c[1], "short\nand longer\n")
		w.prints("cp "+c[0]+" copy; cat copy", "short\nand longer\n")
	}
}

func TestAWalkIsRecordedWhereItIsRefused(t *testing.T) {
	for script, denied := range map[string]string{"grep -r x .": "/d", "tar cf /dev/zero .": "/d", "grep -r -D read x .": "/a.txt", "tar cf /dev/zero -C . a.txt": "/a.txt"} {
		w := newWorld(t, lane.Namespace)
		w.spec.Deny = append(w.spec.Deny, w.ws+denied)
		r := w.sh(script)
		if !slices.ContainsFunc(r.activity, func(a *airlockv1.Activity) bool { return a.Blocked && a.Target == w.ws+denied }) {
			t.Errorf("%s: no refusal of %s among %v; it said %q", script, denied, r.activity, r.stderr)
		}
	}
}

func TestAWalkThatReadsSpecialFilesIsRecordedInThePrivateHome(t *testing.T) {
	w := newWorld(t, lane.Namespace)
	w.spec.Deny = append(w.spec.Deny, w.home+"/private")
	r := w.sh("grep -r -D read x ~")
	if !slices.ContainsFunc(r.activity, func(a *airlockv1.Activity) bool { return a.Blocked && a.Target == w.home+"/private" }) {
		t.Errorf("no refusal among %v; it said %q", r.activity, r.stderr)
	}
}
