package sandbox

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	airlockv1 "github.com/airlock/airlock/proto/airlock/v1"
)

func TestCommands(t *testing.T) {
	bothLanes(t, func(t *testing.T, w *world) {
		w.gitInit()
		before := w.tree(w.ws)
		first := w.prints("ls", "a.txt\nd\n")
		if !first.Cold || first.Lane != w.spec.Lane || len(first.uppers) != 0 || first.Usage.CPU <= 0 || first.Usage.PeakMemory <= 0 {
			t.Errorf("the first job: %+v", first)
		}
		w.changed(w.sh("rm -r d; mkdir d; touch d/new"), w.ws, "d/!", "d/new")
		w.changed(w.sh("rm a.txt"), w.ws, "-a.txt")
		w.prints("cat <<'EOF'\nhi ! $x\nEOF", "hi ! $x\n")
		w.prints("cat; readlink /proc/self/fd/0", "/dev/null\n")
		w.prints("ls /proc/self/fd", "0\n1\n2\n3\n")
		w.prints("mktemp >/dev/null && echo x >/tmp/x && cat /tmp/x", "x\n")
		w.prints("echo x >f; git status --porcelain; git add -A; git commit -qm f", "?? f\n")
		w.prints("echo out >/dev/stdout; cat <(echo sub)", "out\nsub\n")
		if r := w.sh("chmod 700 ."); r.uppers[w.ws] == nil {
			t.Error("a change to the root's mode was not collected")
		}

		r := w.prints("(sleep 60; touch late) & echo started", "started\n")
		if r.Stragglers == 0 || len(r.uppers) != 0 || r.Cold {
			t.Errorf("after a background process: %+v", r)
		}

		want, got := sha256.New(), sha256.New()
		for i := range 3000000 {
			_, _ = fmt.Fprintln(want, i+1)
		}
		if r := w.run(Job{Script: "seq 3000000; echo FAILED >&2; exit 1", Stdout: got}); r.ExitCode != 1 || r.stderr != "FAILED\n" ||
			!slices.Equal(got.Sum(nil), want.Sum(nil)) {
			t.Errorf("long output: %+v", r)
		}

		big := strings.Repeat("\xff\x00input", 50000)
		w.check(w.run(Job{Script: "cat", Stdin: []byte(big)}), big)
		w.check(w.run(Job{Argv: []string{"true"}, Stdin: []byte(big)}), "")
		w.check(w.run(Job{Argv: []string{"printf", "%s|", "a b", "$HOME", "\xff"}}), "a b|$HOME|\xff|")
		w.prints("#"+strings.Repeat("long ", 60000)+"\necho end", "end\n")
		for name, code := range map[string]int{"no-such-program": 127, "./a.txt": 126} {
			if r := w.run(Job{Argv: []string{name}}); r.ExitCode != code || !strings.HasPrefix(r.stderr, name+": ") {
				t.Errorf("%s: code %d, %q", name, r.ExitCode, r.stderr)
			}
		}
		files := map[string][]byte{"d/f": []byte("1"), RunDir + "/code": []byte("2")}
		w.changed(w.check(w.run(Job{Script: "cat d/f " + RunDir + "/code", Files: files}), "12"), w.ws, "d/", "d/f")

		if gvisor := strings.Contains(strings.ToLower(w.sh("dmesg; cat /proc/version").stdout), "gvisor"); gvisor != (w.spec.Lane == airlockv1.LaneGVisor) {
			t.Errorf("under gVisor: %v: %+v", gvisor, w.sh("dmesg; cat /proc/version"))
		}
		w.changed(w.sh("rm -rf ./* .git"), w.ws, "-.git", "-a.txt", "-d")
		if !slices.Equal(w.tree(w.ws), before) {
			t.Error("the host's files changed")
		}
	})
}

// The shell that waits for its script, and one started for it, must both be told from the host's by nothing.
func TestShellIsBashDashC(t *testing.T) {
	scripts := []string{
		`echo "$0|$#|$?|$_|$-|$LINENO|$SHLVL|${BASH_SOURCE[*]}|$BASH_SUBSHELL|${OLDPWD-unset}|$BASH_EXECUTION_STRING"`,
		"true\nno-such-command", "echo a\nif then", "echo 'open", "return", "exit 300", "cd /nowhere", "echo ${x?gone}",
		"f() { nope; }\nf", "set -x; : a", "trap -p; shopt -p | grep -e -s", "env | sort", "kill -TERM $$",
		`grep -c ^SigBlk:.0*$ /proc/self/status; umask`, `printf '%s' "$ODD"; echo ${#ODD}`, "echo é | wc -m",
	}
	bothLanes(t, func(t *testing.T, w *world) {
		for _, extra := range []string{"PLAIN=1", "not a name=1"} {
			env, err := environment(w.home, []string{"ODD=it's \"é\"\n$(x)\\", extra})
			w.must(err)
			for _, script := range scripts {
				var stdout, stderr strings.Builder
				direct := &exec.Cmd{Path: bashPath, Args: []string{"bash", "-c", script}, Dir: w.ws, Env: env, Stdout: &stdout, Stderr: &stderr}
				_ = direct.Run()
				code := direct.ProcessState.ExitCode()
				if code < 0 {
					code = 128 + 15
				}
				if r := w.run(Job{Script: script, Env: env}); r.stdout != stdout.String() || r.stderr != stderr.String() || r.ExitCode != code {
					t.Errorf("%q with %q:\n got %q %q %d\nwant %q %q %d", script, extra, r.stdout, r.stderr, r.ExitCode, &stdout, &stderr, code)
				}
			}
		}
	})
}

func TestCaptureState(t *testing.T) {
	bothLanes(t, func(t *testing.T, w *world) {
		for _, stdin := range []string{"", "makes a shell start for the job"} {
			r := w.run(Job{
				Script: "set -eu; cd d; export A=$'x\\ny'; B=local; unset GONE; exit 3", Env: []string{"GONE=1", "KEPT=2"},
				Stdin: []byte(stdin), CaptureState: true,
			})
			names := func(name string) bool {
				return slices.ContainsFunc(r.Env, func(pair string) bool { return strings.HasPrefix(pair, name+"=") })
			}
			if r.ExitCode != 3 || r.stderr != "" || r.Cwd != w.ws+"/d" || !slices.Contains(r.Env, "A=x\ny") || !slices.Contains(r.Env, "KEPT=2") ||
				names("B") || names("GONE") || names("SHLVL") || names("BASH_ENV") {
				t.Errorf("%+v", r)
			}
			w.check(w.run(Job{Script: `echo "$A"; pwd; cd -`, Cwd: r.Cwd, Env: r.Env}), "x\ny\n"+w.ws+"/d\n"+w.ws+"\n")
		}
	})
}

func TestStateIsKeptHoweverTheShellEnds(t *testing.T) {
	bothLanes(t, func(t *testing.T, w *world) {
		const start = `cd d; f() { echo "fn $B ${a[1]}"; }; alias g=f; B=local a=(x y); umask 027; `
		for ending, want := range map[string]string{
			"exec echo replaced": "replaced\n0", `set -e; trap 'echo bye $?' EXIT; false`: "bye 1\n1", "trap - EXIT": "0", "kill -KILL $$": "137",
			"set -aeu; trap 'echo err' ERR; echo $_; declare -F; false": "ERR\ndeclare -f f\nerr\n1", "echo waiting; sleep 1000; echo late": "waiting\n137",
			`cd ..; h() { trap 'echo bye $?' EXIT; }; main() { h; cd d; exit 3; }; main`: "bye 3\n3", "cd ..; h() { cd d; exec echo replaced; }; h": "replaced\n0",
			`h() { echo h; }; main() { trap 'echo back' RETURN; h; }; main; (trap 'echo sub' EXIT; cd ..)`: "h\nback\nsub\n0",
		} {
			job := Job{Script: start + ending, CaptureState: true}
			ctx, cancel := context.WithCancel(t.Context())
			var out strings.Builder
			job.Stdout = writerFunc(func(p []byte) {
				out.Write(p)
				if string(p) == "waiting\n" {
					cancel()
				}
			})
			r, err := w.try(ctx, job)
			cancel()
			if got := out.String() + strconv.Itoa(r.ExitCode); err != nil || got != want || r.stderr != "" || r.Cwd != w.ws+"/d" {
				t.Errorf("%s: %q, want %q: %+v, %v", ending, got, want, r, err)
			}
			next := Job{Script: "g; umask", Prelude: strings.Join(r.Variables, "\n") + "\n" + r.Definitions, Umask: r.Umask, Stdin: []byte(ending[:len(ending)%2])}
			w.check(w.run(next), "fn local y\n0027\n")
		}
	})
}

type writerFunc func([]byte)

func (f writerFunc) Write(p []byte) (int, error) {
	f(p)
	return len(p), nil
}

func TestMergedOutputKeepsItsOrder(t *testing.T) {
	bothLanes(t, func(t *testing.T, w *world) {
		for _, stdin := range []string{"", "", "makes a shell start for the job"} {
			w.check(w.run(Job{Script: "echo o1; echo e1 >&2; echo o2", Stdin: []byte(stdin), MergeOutput: true}), "o1\ne1\no2\n")
		}
	})
}

func TestRefusals(t *testing.T) {
	bothLanes(t, func(t *testing.T, w *world) {
		for _, job := range []Job{{Script: "echo ran"}, {Argv: []string{"echo", "ran"}}} {
			job.Cwd = w.ws + "/missing"
			r, err := w.try(t.Context(), job)
			if cwd, ok := errors.AsType[*CwdError](err); !ok || cwd.Cwd != job.Cwd || r.stdout != "" {
				t.Errorf("a missing directory: %v, %q", err, r.stdout)
			}
		}
		for name, job := range map[string]Job{
			"no command":      {},
			"NUL":             {Script: "a\x00b"},
			"variable":        {Script: ":", Env: []string{"bare"}},
			"relative cwd":    {Script: ":", Cwd: "d"},
			"read-only file":  {Script: ":", Files: map[string][]byte{"/usr/x": nil}},
			"a foreign delta": {Script: ":", Deltas: map[string]string{w.ws: w.home}},
		} {
			if _, err := w.try(t.Context(), job); !errors.Is(err, ErrBadJob) {
				t.Errorf("%s: %v", name, err)
			}
		}
		if w.prints("echo ok", "ok\n").Cold {
			t.Error("a refusal cost the sandbox")
		}
	})
}

func TestCancel(t *testing.T) {
	bothLanes(t, func(t *testing.T, w *world) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		printed := make(signal, 1)
		go func() {
			<-printed
			cancel()
		}()
		r, err := w.try(ctx, Job{Script: "touch f; echo a; sleep 1000", Stdout: printed, Timeout: time.Hour})
		if err != nil || !r.Canceled || r.ExitCode != 137 || r.Limit != "" || len(r.uppers) != 0 {
			t.Errorf("%+v, %v", r, err)
		}
		w.prints("ls", "a.txt\nd\n")
	})
}

func TestActivity(t *testing.T) {
	bothLanes(t, func(t *testing.T, w *world) {
		summary := func(r result) (lines []string) {
			for _, a := range r.activity {
				lines = append(lines, fmt.Sprint(a.Kind, " ", strings.TrimPrefix(a.Target, w.ws+"/"), " ", a.Args, " ", a.Blocked))
			}
			return lines
		}
		const script = "/usr/bin/cat a.txt >f; /usr/bin/rm d/old"
		want := []string{
			"exec /bin/bash [bash -c " + script + "] false", "write f [] false", "exec /usr/bin/cat [/usr/bin/cat a.txt] false",
			"exec /usr/bin/rm [/usr/bin/rm d/old] false", "delete d/old [] false",
		}
		for _, stdin := range []string{"", "", "makes a shell start for the job"} {
			if r := w.run(Job{Script: script, Stdin: []byte(stdin), CaptureState: true}); !slices.Equal(summary(r), want) || r.Dropped != 0 {
				t.Errorf("got %q and %d dropped, want %q", summary(r), r.Dropped, want)
			}
		}
		w.spec.TraceOpens = true
		if got := summary(w.sh("cat a.txt")); !slices.Contains(got, "open a.txt [] false") {
			t.Errorf("no open in %q", got)
		}
	})
}

func BenchmarkJob(b *testing.B) {
	for _, lane := range lanes {
		for _, script := range []string{"true", "ls", "rm a.txt"} {
			b.Run(string(lane)+"/"+script, func(b *testing.B) {
				w := newWorld(b, lane)
				job := Job{Script: script, Private: map[string]string{w.home: w.state + "/cache"}}
				w.must(os.MkdirAll(w.state+"/cache", 0o700))
				w.run(job)
				// The time per operation is back to back; the metric is the median of jobs that found a container ready.
				var cpu time.Duration
				for b.Loop() {
					cpu += w.run(job).Usage.CPU
				}
				b.ReportMetric(cpu.Seconds()*1000/float64(b.N), "cpu-ms/op")
				var times []time.Duration
				for range 21 {
					time.Sleep(100 * time.Millisecond)
					began := time.Now()
					w.run(job)
					times = append(times, time.Since(began))
				}
				slices.Sort(times)
				b.ReportMetric(times[10].Seconds()*1000, "ms/ready-job")
			})
		}
	}
}
