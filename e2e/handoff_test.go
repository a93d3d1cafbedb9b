package e2e_test

import (
	"bufio"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/testkit"
	"github.com/airlock/airlock/internal/testkit/rig"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func TestTheStackDoesACommandAsItsProcessWould(t *testing.T) {
	h := newHooked(t, "claude-code")
	// airlock returns the output without Go's report of its start, and whether there was one.
	airlock := func(input, variable string, args ...string) (_ rig.Output, started bool) {
		out := h.r.With(t, func(cmd *exec.Cmd) {
			instead(t, append([]string{"sh", "-c", `umask 027; exec "$0" "$@" 2>&1`, testkit.Binary(t)}, args...), variable,
				"GODEBUG=inittrace=1", "TZ=Asia/Tokyo", "WORD=mine", "CLAUDE_CODE_SESSION_ID=s", "CLAUDE_CODE_SHELL_PREFIX="+h.r.Home+"/guards/x/bash")(cmd)
			cmd.Dir, cmd.Stdin = h.Path("d"), strings.NewReader(input)
		})
		if at := strings.LastIndex(out.Stdout, " allocs\n"); at >= 0 {
			out.Stdout, started = out.Stdout[at+len(" allocs\n"):], true
		}
		return out, started
	}
	hook := []string{"hook", "claude-code", "--agent", h.Name, "--part"}
	call := func(tool, input string) string {
		return fmt.Sprintf(`{"session_id":"s","cwd":%q,"tool_name":%q,"tool_input":%s}`, h.Workspace, tool, input)
	}
	const script = `ls; umask >&2; echo $TZ $WORD; exit 3`
	for _, c := range []struct {
		input      string
		args       []string
		want       string
		code       int
		handedOver bool
	}{
		{"", []string{"run", "--agent", h.Name, "-e", "WORD", "--", script}, "old\n0027\nAsia/Tokyo mine\n", 3, true},
		{"", []string{"run", "--agent", h.Name, "--workspace", "..", "--", "ls a.txt"}, "a.txt\n", 0, true},
		{call("Bash", `{"command":"ls"}`), append(hook, "hook"), `"allow"`, 0, true},
		{"", append(hook, "shell", "--", "eval '"+script+"' && pwd -P >| /dev/null"), "old\n0027\nAsia/Tokyo\n", 3, true},
		{"typed", []string{"run", "--agent", h.Name, "-i", "--", "cat"}, "typed", 0, false},
		{"", []string{"run", "--help"}, "Usage:", 0, false},
		{"", append(hook, "shell", "--", "echo $WORD"), "mine\n", 0, false},
		{call("Read", `{"file_path":"/proc/self/cwd/../../../../../../../../proc/uptime"}`), append(hook, "hook"), `"deny"`, 0, false},
		{"{", append(hook, "hook"), "blocked", 2, false},
	} {
		out, started := airlock(c.input, "AIRLOCK_LOG_LEVEL=", c.args...)
		own, ownStarted := airlock(c.input, "AIRLOCK_LOG_LEVEL=warn", c.args...) // a setting that the stack lacks
		if out != own || !strings.Contains(out.Stdout, c.want) || out.Code != c.code || started == c.handedOver || !ownStarted {
			t.Errorf("%q: %+v, started: %v; by itself %+v, started: %v", c.args, out, started, own, ownStarted)
		}
	}

	killed := h.r.Command(t.Context(), "run", "--agent", h.Name, "--workspace", h.Workspace, "--", "echo ready; sleep 500")
	output, err := killed.StdoutPipe()
	rig.Check(t, err)
	canceled := make(chan struct{}, 1)
	stop, err := h.Results(h.Name, func(r *pb.Result) {
		if r.Status == pb.StatusCanceled {
			canceled <- struct{}{}
		}
	})
	rig.Check(t, err)
	defer stop()
	rig.Check(t, killed.Start())
	_, err = bufio.NewReader(output).ReadString('\n')
	rig.Check(t, err)
	rig.Check(t, killed.Process.Kill())
	_ = killed.Wait()
	rig.Eventually(t, "the killed command's job was canceled", func() bool { return len(canceled) > 0 })
}
