//go:build linux

package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// hooked times `ls` as Claude Code sends it after `airlock init`: the hook, and then the command, each through the shell prefix.
func (b *bench) hooked() {
	dir, home := b.newWorkspace(1), must(os.MkdirTemp(b.Dir, "user-"))
	setUp := b.Command(b.ctx, "init", "claude-code")
	setUp.Dir, setUp.Env = dir, append(setUp.Env[:len(setUp.Env):len(setUp.Env)], "HOME="+home, "CLAUDE_CONFIG_DIR=", "PATH=/usr/bin:/bin")
	if out, err := setUp.CombinedOutput(); err != nil {
		check(fmt.Errorf("airlock init: %w: %s", err, out))
	}
	var settings struct {
		Env   map[string]string
		Hooks map[string][]struct{ Hooks []struct{ Command string } }
	}
	check(json.Unmarshal(must(os.ReadFile(filepath.Join(home, ".claude", "settings.json"))), &settings))
	prefix, hook := settings.Env["CLAUDE_CODE_SHELL_PREFIX"], settings.Hooks["PreToolUse"][0].Hooks[0].Command
	call := must(json.Marshal(map[string]any{"session_id": "1", "cwd": dir, "tool_name": "Bash", "tool_input": map[string]string{"command": "ls"}}))
	through := func(script, input, want string) error {
		cmd := exec.CommandContext(b.ctx, prefix, script)
		cmd.Dir, cmd.Stdin = dir, strings.NewReader(input)
		cmd.Env = []string{"PATH=/usr/bin:/bin", "HOME=" + home, "CLAUDE_CODE_SESSION_ID=1", "CLAUDE_CODE_SHELL_PREFIX=" + prefix}
		if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), want) {
			return fmt.Errorf("it printed %q: %v", out, err)
		}
		return nil
	}
	guarded := subject{name: "hooked ls", do: func() (*pb.Result, error) {
		if err := through(hook, string(call), `"allow"`); err != nil {
			return nil, err
		}
		return nil, through("eval ls && pwd -P >| /dev/null", "", listing)
	}}
	both := withPauses(b.ctx, 5, max(b.samples/2, 1), thinkTime, b.bash("ls", dir, "ls", listing), guarded)
	b.report.atMost("A hooked ls, over bare", both[1].median()/both[0].median(), 7, "×")
}
