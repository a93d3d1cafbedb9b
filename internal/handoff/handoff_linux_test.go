//go:build cgo

package handoff

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
)

// This program offers "run" as airlock does, and gets here only if the command is left to it.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == "run" {
		input, _ := io.ReadAll(os.Stdin)
		fmt.Printf("left %s", input)
		return
	}
	os.Exit(m.Run())
}

func TestHandoff(t *testing.T) {
	say := func(c Call, words string) {
		_, _ = io.WriteString(c.Stdout, words) // the test misses it
	}
	read := func(c Call, patience time.Duration) string {
		input, err := c.Input(patience)
		if err != nil {
			return err.Error()
		}
		defer func() { _ = input.Close() }()
		data, _ := io.ReadAll(input)
		return string(data)
	}
	long := strings.Repeat("0123456789", 100_000)
	for name, c := range map[string]struct {
		start  string
		handle Handler
		// want is the start of both streams.
		want string
		code int
	}{
		"taken": {"cd /usr; umask 027; WORD=$'a\\nb' exec", func(_ context.Context, c Call) int {
			p := c.Process
			if c.Take() == nil {
				say(c, fmt.Sprintf("%q %s %s %q %v %v ", c.Args, p.Dir, p.Umask, p.Getenv("WORD"), p.OnePlace(nil, nil), p.Orphaned())+long)
			}
			return 7
		}, `["run" "" "a b" ""] /usr 0027 "a\nb" true false ` + long, 7},
		"left, with its input": {"exec", func(_ context.Context, c Call) int { say(c, read(c, time.Minute)); return 7 }, "left " + long, 0},
		"answered from its input": {"exec", func(_ context.Context, c Call) int {
			if input := read(c, time.Minute); c.Take() == nil {
				say(c, input)
			}
			return 0
		}, long, 0},
		"interrupted": {"exec", func(ctx context.Context, taken Call) int {
			_ = taken.Take()
			say(taken, long) // more than the socket holds, so the process has got to it
			_ = exec.Command("sh", "-c", "kill "+strings.TrimPrefix(taken.Stdout.(stream).call.dir, "/proc/")).Run()
			<-ctx.Done()
			say(taken, "canceled")
			return 130
		}, long + "canceled", 130},
		"a stack that is late cannot take it": {"exec", func(ctx context.Context, c Call) int {
			<-ctx.Done()
			if c.Take() == nil {
				t.Error("both did the command")
			}
			return 7
		}, "left ", 0},
		"a stack that hangs blocks a hook": {"exec", func(ctx context.Context, c Call) int {
			_, _ = read(c, time.Second), c.Take()
			<-ctx.Done()
			return 0
		}, "airlock: there was no answer", 2},
		"a stack that is lost":    {"exec", func(_ context.Context, c Call) int { _, _ = c.Take(), c.Stdout.(stream).call.conn.Close(); return 0 }, "airlock: the stack stopped", 125},
		"another view of files":   {"exec unshare --map-current-user --mount", nil, "left ", 0},
		"another network":         {"exec unshare --map-current-user --net", nil, "left ", 0},
		"another copy of program": {`cp "$0" copy; set -- ./copy "$@"; exec "$@" #`, nil, "left ", 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			home, err := os.MkdirTemp("", "handoff-") // short enough for a socket
			if err != nil {
				t.Fatal(err)
			}
			defer func() { _ = os.RemoveAll(home) }()
			if c.handle == nil {
				c.handle = func(context.Context, Call) int { t.Error("it was handed over"); return 0 }
			}
			refuse, end, err := Serve(home, c.handle)
			if err != nil {
				t.Fatal(err)
			}
			defer end()
			defer refuse()
			self, _ := os.Executable()
			cmd := exec.CommandContext(t.Context(), "bash", "-c", c.start+` "$0" "$@"`, self, "run", "", "a b", "")
			cmd.Dir, cmd.Env, cmd.Stdin = home, append(os.Environ(), "AIRLOCK_HOME="+home), strings.NewReader(long)
			if out, _ := cmd.CombinedOutput(); !bytes.HasPrefix(out, []byte(c.want)) || cmd.ProcessState.ExitCode() != c.code {
				t.Errorf("%s, with %d bytes: %.200q", cmd.ProcessState, len(out), out)
			}
		})
	}
}
