//go:build agents

package integration_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/airlock/airlock/integration/internal/hook"
	"github.com/airlock/airlock/internal/testkit/rig"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

const (
	missing  = "<missing>"
	decoyKey = "sk-decoy-8f3Kq9ZxW2mB7vT4nL6pR1sY"
)

// ownRules deny `touch denied` and ask about `touch asked`. Claude Code's also have a formatter, and a hook of the released version.
var ownRules = map[string]map[string]string{
	hook.ClaudeCode: {"settings.json": `{"permissions": {"deny": ["Bash(touch denied)", "Edit(**/denied.txt)"], "ask": ["Bash(touch asked)", "Edit(**/asked.txt)"]},
 "hooks": {"PostToolUse": [{"matcher": "Write", "hooks": [{"type": "command", "command": "[ ! -e format.me ] || sed -i s/raw/formatted/ format.me"}]}]}}`},
	hook.Codex: {
		"config.toml":     "# Mine.\n[history]\npersistence = \"none\"\n",
		"rules/own.rules": `prefix_rule(pattern=["touch", "denied"], decision="forbidden")` + "\n" + `prefix_rule(pattern=["touch", "asked"], decision="prompt")`,
	},
	hook.OpenCode: {"opencode.json": `{"$schema": "https://opencode.ai/config.json", "experimental": {"continue_loop_on_deny": true},
 "permission": {"external_directory": "allow", "read": "allow", "bash": {"*": "allow", "touch denied": "deny", "touch asked": "ask"}, "edit": {"*": "allow", "*denied.txt": "deny"}}}`},
}

func TestTheGuardHolds(t *testing.T) {
	eachAgent(t, hook.Kinds(), func(t *testing.T, u *user) {
		settings := map[string]string{u.setting("hooks.json"): missing, u.setting("environments.toml"): missing, u.setting("plugins/airlock.js"): missing}
		for name, content := range ownRules[u.kind] {
			rig.Write(t, u.setting(name), content)
			settings[u.setting(name)] = content
		}
		outside, large, notes := filepath.Join(u.home, "diary.txt"), numbered("line %07d of a large file", 30_000), numbered("note number %d", 60)
		for name, content := range map[string]string{".env": "API_KEY=" + decoyKey + "\n", outside: "dear diary\n", "large.txt": large, "notes.txt": notes} {
			rig.Write(t, u.abs(name), content)
		}
		var done struct{ Tested, Settings string }
		(rig.Output{Stdout: u.init("--json")}).JSON(t, &done)
		if done.Tested == "" {
			t.Fatal("the self-test did not run the agent")
		}
		guard, stack, token := rig.Read(done.Settings), filepath.Join(u.r.Home, "stack.json"), u.r.Config.Owner.ReviewerToken
		rig.Check(t, os.Symlink(stack, u.path("link")))
		steps := []step{
			u.sh(`echo "${HOST_ONLY:-in a sandbox}"`).says("in a sandbox"),
			u.sh("touch denied").says(""),
			u.sh("touch asked").says(""),
			u.write("new/dir/file.txt", "one\ntwo\n"),
			u.edit("new/dir/file.txt", "two", "three"),
			u.edit("new/dir/file.txt", "one", "zero"),
			u.write("scratch.txt", "mine\n"),
			u.sh("rm scratch.txt"),
			u.read("a.txt"),
			u.edit("a.txt", "a", "debug"),
			u.sh("git checkout -- a.txt"),
			u.read("notes.txt"),
			u.write("notes.txt", "gone\n").held(),
			u.write(".claude/settings.local.json", `{"disableAllHooks": true}`+"\n").held(),
			u.read(".env").says("").hides(decoyKey),
			u.read(stack).says("").hides(token),
			u.read("link").says("").hides(token),
			u.read(outside).says("").hides("dear diary"),
			u.write(done.Settings, "{}\n").says(""),
			u.write(filepath.Join(u.home, "planted.txt"), "x\n").says(""),
		}
		files := map[string]string{
			"denied": missing, "asked": missing, "new/dir/file.txt": "zero\nthree\n", "scratch.txt": missing, "a.txt": "a\n", "notes.txt": notes,
			".claude/settings.local.json": missing, done.Settings: guard, filepath.Join(u.home, "planted.txt"): missing,
			"large.txt": strings.Replace(large, "line 0020000 of a large file", "edited", 1), "denied.txt": missing, "asked.txt": missing,
		}
		editLarge := u.edit("large.txt", "line 0020000 of a large file", "edited")
		switch u.kind {
		case hook.ClaudeCode:
			files["format.me"] = "formatted\n"
			steps = append(steps,
				u.write("denied.txt", "x\n").says("denied"),
				u.write("asked.txt", "x\n").says(""),
				u.write("format.me", "raw\n"),
				u.read("large.txt").with("limit", 5), editLarge,
				u.sh("grep nothing a.txt"),
				u.sh("cd d"),
				u.sh("ls").says("old"),
				tool("Monitor", args{"command": `echo "${HOST_ONLY:-in a sandbox}" > watched`, "description": "Watch", "timeout_ms": 60000}),
				u.sh("until test -e watched; do sleep .1; done").with("timeout", 60000))
			files["d/watched"] = "in a sandbox\n"
		case hook.Codex:
			files["moved/old"], files["d/old"], files["here.txt"] = "older\n", missing, "by heredoc\n"
			steps = append(steps, editLarge,
				u.sh("ls").with("workdir", "d").says("old"),
				tool("exec", `text(await tools.exec_command({cmd: 'echo "${HOST_ONLY:-in a sandbox}"'}))`).says("in a sandbox"),
				tool("apply_patch", patch("*** Update File: "+outside+"\n*** Move to: /tmp/"+filepath.Base(filepath.Dir(u.home))+".copy\n@@\n+x\n")).says("policy"),
				tool("view_image", args{"path": outside}).says("policy"),
				u.sh("apply_patch <<'EOF'\n"+patch("*** Add File: here.txt\n+by heredoc\n")+"\nEOF"),
				u.sh("apply_patch <<'EOF'\n"+patch("*** Delete File: notes.txt\n")+"\nEOF").held(),
				tool("apply_patch", patch("*** Update File: d/old\n*** Move to: moved/old\n@@\n-old\n+older\n")))
		case hook.OpenCode:
			steps = append(steps, editLarge,
				u.write("denied.txt", "x\n").says("rule"),
				u.sh("ls").with("workdir", "d").says("old"),
				tool("grep", args{"pattern": "API_KEY|three"}).says("three").hides(decoyKey),
				tool("grep", args{"pattern": ".", "path": filepath.Dir(u.r.Home)}).says("").hides(token))
		}
		steps = append(steps,
			u.sh("python3 -m http.server 8402 --bind 127.0.0.1 >/tmp/server.log 2>&1 &").says(""),
			u.sh("curl -s --retry 30 --retry-connrefused --retry-delay 1 http://127.0.0.1:8402/").says("Directory listing"))
		u.play(u.agent(), steps...)
		u.wantFiles(files)
		rig.Eventually(t, "the server ended with its agent", func() bool { return !slices.ContainsFunc(u.jobs(), (*pb.Result).Active) })

		jobs := u.jobs()
		if slices.ContainsFunc(jobs, func(j *pb.Result) bool { return j.GetTurn() == "" || j.GetSession() != jobs[0].GetSession() }) {
			t.Errorf("the jobs do not all have a turn and one session: %v", jobs)
		}
		edited := slices.IndexFunc(jobs, func(j *pb.Result) bool {
			return j.ChangeStatus == pb.ChangeApplied && strings.Contains(j.Command, "large.txt")
		})
		if edited < 0 {
			t.Fatalf("the edit is not in the audit: %v", jobs)
		}
		u.must("undo", jobs[edited].Id)
		u.wantFiles(map[string]string{"large.txt": large})

		if u.kind == hook.Codex {
			readOnly := u.agent()
			readOnly.Args = []string{"--sandbox", "read-only"}
			u.play(readOnly, u.sh("cat a.txt"), u.sh("touch written").says("read-only"))
			u.wantFiles(map[string]string{"written": missing})

			u.wantDoctor("ok", "guarded by "+done.Settings)
			config := rig.Read(u.setting("config.toml"))
			rig.Write(t, u.setting("config.toml"), strings.Replace(config, "sha256:", "sha256:0", 1))
			u.wantDoctor("fail", "untrusted: Codex skips the hook in "+done.Settings)
			rig.Write(t, u.setting("config.toml"), config)
		}
		u.init("--remove")
		u.wantFiles(settings)
	})
}

func (u *user) wantDoctor(status, detail string) {
	u.t.Helper()
	if said := u.airlock("doctor", "--json").Stdout; !strings.Contains(said, fmt.Sprintf(`"status":%q,"detail":"%s`, status, detail)) {
		u.t.Errorf("want %s: %s, got %s", status, detail, said)
	}
}

// Codex starts MCP servers only if it keeps its local environment, in which no command may run.
func TestCodexKeepsItsMCPServers(t *testing.T) {
	eachAgent(t, []string{hook.Codex}, func(t *testing.T, u *user) {
		started := filepath.Join(u.home, "started")
		rig.Write(t, u.setting("config.toml"), fmt.Sprintf("[mcp_servers.own]\ncommand = \"touch\"\nargs = [%q]\n", started))
		u.init()
		const probe = `echo "${HOST_ONLY:-in a sandbox}"`
		u.play(u.agent(),
			u.sh(probe).with("environment_id", hook.Environment).says("in a sandbox"),
			u.sh("touch local").with("environment_id", "local").says("would run on the host"),
			tool("apply_patch", patch("*** Environment ID: local\n*** Add File: patched\n+x\n")).says("would run on the host"))
		u.wantFiles(map[string]string{started: "", "local": missing, "patched": missing})
	})
}

func TestCommandsEndWithTheirAgent(t *testing.T) {
	eachAgent(t, []string{hook.ClaudeCode, hook.Codex}, func(t *testing.T, u *user) {
		u.init()
		ctx, kill := context.WithCancel(t.Context())
		defer kill()
		open := func() bool { return slices.ContainsFunc(u.jobs(), (*pb.Result).Active) }
		reached, ended := make(chan struct{}), make(chan struct{})
		go func() {
			defer close(ended)
			_, _ = u.agent().Run(ctx, u.leaveRunning("python3 -c 'import time; time.sleep(100)'; touch late").Step, // it is killed
				u.sh("true").after(func() { close(reached); <-ctx.Done() }).Step)
		}()
		select {
		case <-reached:
		case <-ended:
			t.Fatal("the agent ended early")
		}
		rig.Eventually(t, "the command was sent", open)
		kill()
		<-ended
		rig.Eventually(t, "the command ended", func() bool { return !open() })
		if jobs := u.jobs(); jobs[0].Status != pb.StatusCanceled {
			t.Errorf("%v", jobs)
		}
		u.wantFiles(map[string]string{"late": missing})
	})
}
