package sandbox

import (
	"context"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestStarts(t *testing.T) {
	s := newStarts(2, time.Hour)
	leave := s.enter(t.Context(), 3) // more than there are takes all
	ctx, cancel := context.WithCancel(t.Context())
	gaveUp := make(chan bool)
	go func() { gaveUp <- s.enter(ctx, 1) == nil }()
	eventually(t, "a second start waits", s.crowded)
	cancel()
	if !<-gaveUp {
		t.Fatal("it got a slot that was taken")
	}
	leave()
	leave()
	s.hold = time.Millisecond
	for range 3 { // each waits for the one before to outstay its hold
		s.enter(t.Context(), 2)
	}
}

func TestSpinModeFollowsTheLoad(t *testing.T) {
	for _, c := range []struct {
		spins bool
		load  string // c for a crowded job
		want  bool
	}{
		{true, "cc.cc", false}, {true, ".ccc", true}, {false, strings.Repeat("c", 99), false},
		{false, strings.Repeat(".", 49) + "c.", false}, {false, strings.Repeat(".", 50), true},
	} {
		p := spinMode{spins: c.spins}
		for _, job := range c.load {
			p.note(job == 'c')
		}
		if p.outdated() != c.want {
			t.Errorf("%+v", c)
		}
	}
}

func TestPlainCommandsWithoutAParkedShell(t *testing.T) {
	bothLanes(t, func(t *testing.T, w *world) {
		w.prints("true", "")
		lines := func(text string) []string { return slices.Sorted(strings.Lines(text)) }
		for i, c := range []struct {
			script, env string
			shell       bool
		}{
			{"env", "A=b c", false}, {"cat a.txt missing", "A=1", false}, {"grep -E SigBlk: /proc/self/status", "A=1", false},
			{"no-such-command", "A=1", true}, {"env", "SHLVL=4", true}, {"env", "OLDPWD=/nowhere", true}, {"env", "PATH=/usr/bin/", true},
			{"ldd", "A=1", true}, {"kill", "A=1", true},
		} {
			env, err := environment(w.home, []string{c.env})
			w.must(err)
			var stdout, stderr strings.Builder
			bash := &exec.Cmd{Path: bashPath, Args: []string{"bash", "-c", c.script}, Dir: w.ws, Env: env, Stdout: &stdout, Stderr: &stderr}
			_ = bash.Run()
			// Another mount each time means that no container is ready.
			r := w.run(Job{Script: c.script, Env: env, Private: map[string]string{"/private" + string(rune('a'+i)): ""}})
			if !slices.Equal(lines(r.stdout), lines(stdout.String())) || r.stderr != stderr.String() || r.ExitCode != bash.ProcessState.ExitCode() {
				t.Errorf("%+v:\n got %q %q %d\nwant %q %q %v", c, r.stdout, r.stderr, r.ExitCode, &stdout, &stderr, bash.ProcessState)
			}
			if len(r.activity) == 0 || strings.HasSuffix(r.activity[0].Target, "/bash") != c.shell {
				t.Errorf("%+v started %v", c, r.activity)
			}
		}
	})
}

func TestOnlyUrgentJobsPassAFullLane(t *testing.T) {
	bothLanes(t, func(t *testing.T, w *world) {
		w.prints("true", "")
		full := w.manager.starts[w.spec.Lane]
		w.must(full.slots.Acquire(t.Context(), full.size))
		w.check(w.run(Job{Script: "echo 1", Urgent: true}), "1\n")

		ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
		defer cancel()
		if r, err := w.try(ctx, Job{Script: "echo 2"}); err != nil || !r.Canceled || r.stdout != "" || len(r.activity) > 0 {
			t.Errorf("%+v, %v", r, err)
		}
	})
}
