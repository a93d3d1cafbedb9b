package sandbox

import (
	"errors"
	"strings"
	"testing"
	"time"
)

// hits wants a job to end at a limit, and the manager to go on working.
func (w *world) hits(limit string, job Job) result {
	w.t.Helper()
	r := w.run(job)
	if r.Limit != limit {
		w.t.Errorf("%s: limit %q, want %q; code %d, stderr %.200q", job.Script, r.Limit, limit, r.ExitCode, r.stderr)
	}
	if r := w.prints("echo next", "next\n"); r.Stragglers != 0 {
		w.t.Errorf("the next job found %d processes", r.Stragglers)
	}
	return r
}

func TestLimits(t *testing.T) {
	bothLanes(t, func(t *testing.T, w *world) {
		w.spec.Memory, w.spec.Disk, w.spec.Processes = 128<<20, 16<<20, 8
		r := w.hits(LimitTimeout, Job{Script: "echo a; >f; setsid sleep 1000 & sleep 1000", Timeout: time.Second})
		w.changed(r, w.ws, "f")
		if r.stdout != "a\n" || r.ExitCode != 137 {
			t.Errorf("after a timeout: %+v", r)
		}
		if r := w.hits(LimitCPU, Job{Script: "while :; do :; done", CPU: 200 * time.Millisecond}); r.Usage.CPU < 200*time.Millisecond {
			t.Errorf("ended after %v of CPU", r.Usage.CPU)
		}
		if r := w.hits(LimitOutput, Job{Script: "yes", Output: 100001}); r.stdout != strings.Repeat("y\n", 50000)+"y" {
			t.Errorf("kept %d bytes", len(r.stdout))
		}
		w.check(w.run(Job{Script: "echo abc", Output: 4}), "abc\n")
		w.hits("spend", Job{Script: "sleep 1000", Tick: func(Usage) string { return "spend" }})
		w.hits(LimitMemory, Job{Argv: []string{"perl", "-e", `push @a, "x" x (8 << 20) for 1..50; sleep 30`}})
		// Under gVisor no process's size shows pages that only its kernel has touched.
		w.hits(LimitMemory, Job{Argv: []string{"perl", "-e", `open F, "/dev/zero"; sysread F, $x, 400 << 20; sleep 30`}})
		w.hits(LimitMemory, Job{Argv: []string{"perl", "-e", `$n = 1000 << 20; $x = "1" x $n; sleep 30`}})
		for range 2 { // no job is charged for the one before it
			w.check(w.run(Job{Argv: []string{"perl", "-e", `$n = 80 << 20; $x = "1" x $n; select undef, undef, undef, 0.3`}}), "")
		}
		w.hits(LimitProcesses, Job{Script: "for i in {1..20}; do sleep 30 & done; wait"})
		if r := w.hits(LimitDisk, Job{Script: "head -c 64M /dev/zero >big"}); len(r.uppers) != 0 {
			t.Errorf("collected %q", r.uppers)
		}
		w.hits(LimitDisk, Job{Script: "exec 3>/tmp/f; rm /tmp/f; head -c 64M /dev/zero >&3; sleep 30"})
		w.changed(w.prints("truncate -s 1G sparse", ""), w.ws, "sparse")
		w.spec.Disk = 512 << 20 // files are not memory
		w.prints("head -c 256M /dev/zero >/tmp/f; cat /tmp/f | wc -c; sleep 0.3; rm /tmp/f", "268435456\n")
	})
}

func TestWritesAreNotMemory(t *testing.T) {
	bothLanes(t, func(t *testing.T, w *world) {
		w.spec.Memory, w.spec.Disk = 512<<20, 3<<30
		w.prints("dd if=/dev/zero of=big bs=1M count=2000 status=none; stat -c %s big; rm big", "2097152000\n")
	})
}

type brokenWriter struct{ err error }

func (b brokenWriter) Write([]byte) (int, error) { return 0, b.err }

func TestOutputErrorEndsTheJob(t *testing.T) {
	bothLanes(t, func(t *testing.T, w *world) {
		full := errors.New("full")
		if _, err := w.try(t.Context(), Job{Script: "yes", Stdout: brokenWriter{full}}); !errors.Is(err, full) {
			t.Errorf("got %v", err)
		}
	})
}

func TestRestrictions(t *testing.T) {
	bothLanes(t, func(t *testing.T, w *world) {
		perl := func(code string) result { return w.run(Job{Argv: []string{"perl", "-e", code}}) }
		const fork, ipc = `$p = fork; exit if defined $p && !$p; print defined $p ? "forked" : "refused"`, `print defined shmget(0, 64, 0600) ? "made" : "refused"`
		w.check(perl(fork), "forked")
		w.check(perl(ipc), "made")
		w.blocked(w.fails("unshare -U true"), "syscall", "")

		w.spec.StrictSyscalls = true
		w.blocked(w.check(perl(ipc), "refused"), "syscall", "")

		w.spec.StrictSyscalls, w.spec.Subprocess = false, false
		w.blocked(w.check(perl(fork), "refused"), "subprocess", "no subprocess")
		w.prints("ls", "a.txt\nd\n")

		w.spec.Subprocess, w.spec.Shell = true, false
		w.check(perl(fork), "forked")
		w.blocked(w.check(perl(`exec $_, "-c", "echo ran" for "/bin/sh", "bash", "dash"; print "refused"`), "refused"), "subprocess", "no shell")
		w.check(perl(`print "read" if open F, "/usr/bin/bash"`), "")
		if _, err := w.try(t.Context(), Job{Script: "ls"}); !errors.Is(err, ErrBadJob) {
			t.Errorf("a script without a shell: %v", err)
		}
	})
}

func TestThreadsAreLimited(t *testing.T) {
	bothLanes(t, func(t *testing.T, w *world) {
		w.spec.Processes = 8
		threads := func(count, seconds string) Job {
			return Job{Argv: []string{"perl", "-Mthreads", "-e", `
				threads->set_stack_size(1 << 16);
				$_ && $_->detach for map { threads->create(sub { sleep 100 }) } 1..$ARGV[0];
				sleep $ARGV[1]`, count, seconds}}
		}
		w.check(w.run(threads("20", "1")), "")
		w.hits(LimitProcesses, threads("160", "60"))
	})
}

func TestFilesInMemoryAreLimited(t *testing.T) {
	bothLanes(t, func(t *testing.T, w *world) {
		w.spec.Memory = 96 << 20
		// Whatever the host's cgroups, the mounts themselves are no larger than the limit.
		w.prints("for d in /dev/shm /run/airlock; do echo $(($(stat -fc '%b * %S' $d) >> 20)); done", "96\n96\n")
		w.hits(LimitMemory, Job{Script: "head -c 50M /dev/zero >/dev/shm/a; head -c 48M /dev/zero >/run/airlock/b"})
	})
}
