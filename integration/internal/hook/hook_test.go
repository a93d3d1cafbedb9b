package hook

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/wirejson"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "200")
	_ = flag.Set("rapid.nofailfile", "true")
	m.Run()
}

type fields = map[string]any

func check(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path, content string) string {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(t, os.WriteFile(path, []byte(content), 0o644))
	return path
}

// rewritten returns the answer's input, and its command.
func rewritten(t rapid.TB, h Hook, cwd string, input fields) (map[string]json.RawMessage, string) {
	t.Helper()
	out, err := h.Answer(context.Background(), bytes.NewReader(wirejson.Must(fields{"session_id": "../a b", "cwd": cwd, "tool_name": "Bash", "tool_input": input})))
	check(t, err)
	var a answer
	var line string
	check(t, json.Unmarshal(out, &a))
	check(t, json.Unmarshal(a.Output.Input["command"], &line))
	return a.Output.Input, line
}

// The program is a function that prints its arguments. Should the quoting ever
// break, this bash can start no program, redirect nothing and signal nobody.
func TestQuotingIsExactInBash(t *testing.T) {
	const prelude = `enable -n kill; standin() { printf '%s\0' "$AIRLOCK_HOME" "$@"; }; `
	piece := rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{
		"'", `"`, `\`, `\'`, "'\\''", "\n", "\\\n", "\r\n", "\t", " ", "$x", "$(:)", "`:`", "$'\\n'", "!", "!!", "#", "~", "*", "{a,b}", ";", "&", "|", "--", "-n", "a=b", "<<E", "\x01", "\x7f", "airlock",
	}))
	words := rapid.Map(rapid.SliceOfN(piece, 1, 12), func(pieces []string) string { return strings.ReplaceAll(strings.Join(pieces, ""), "\x00", "") }).
		Filter(func(s string) bool { return strings.TrimSpace(s) != "" })
	empty := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		command, reason, cwd := words.Draw(t, "command"), words.Draw(t, "reason"), "/nonexistent/"+words.Draw(t, "cwd")
		h := Hook{Kind: rapid.SampledFrom(Kinds()).Draw(t, "kind"), Program: "standin", Home: "/" + words.Draw(t, "home")}
		_, line := rewritten(t, h, cwd, fields{"command": command, "description": reason})
		bash := exec.Command("bash", "--norc", "--restricted", "-c", prelude+line)
		bash.Dir, bash.Env = empty, []string{"PATH=" + empty, "LC_ALL=" + rapid.SampledFrom([]string{"C", "C.UTF-8"}).Draw(t, "locale")}
		out, err := bash.CombinedOutput()
		check(t, err)
		args := strings.Split(strings.TrimSuffix(string(out), "\x00"), "\x00")
		end := args[len(args)-4:]
		if args[0] != h.Home || args[slices.Index(args, "--cwd")+1] != cwd || end[0] != "--reason" || len(reason) <= maxReason && end[1] != reason || end[2] != "--" || end[3] != command {
			t.Fatalf("bash read %q as %q", line, args)
		}
	})
}

func TestRewriteKeepsTheRestOfTheInput(t *testing.T) {
	project := t.TempDir()
	write(t, filepath.Join(project, ".git"), "")
	h := Hook{Kind: ClaudeCode, Program: "/bin/airlock", Home: "/state"}
	input, line := rewritten(t, h, project+"/src", fields{"command": "airlock approve 1", "timeout": 600000, "later": fields{"a": 1}})
	for _, part := range []string{"AIRLOCK_HOME=/state /bin/airlock run ", "--workspace " + project + " ", "--shell-state-only", "--timeout 9m55s", " -- 'airlock approve 1'"} {
		if !strings.Contains(line, part) {
			t.Errorf("%q is not in %q", part, line)
		}
	}
	if len(input) != 3 || string(input["timeout"]) != "600000" || string(input["later"]) != `{"a":1}` {
		t.Errorf("the input became %s", wirejson.Must(input))
	}
	if out, err := h.Answer(t.Context(), strings.NewReader("\ufeff"+`{"tool_name":"Read"}`)); len(out) > 0 || err != nil {
		t.Errorf("another tool got %q, %v", out, err)
	}
}

func TestRewriteRefusesWhatItCannotRead(t *testing.T) {
	const start = `{"session_id":"s","cwd":"/w","tool_name":"Bash","tool_input":`
	for input, cause := range map[string]string{
		"":                              "not the JSON",
		"null":                          "no tool_name",
		`{"hook_event_name":"Stop"}`:    "PreToolUse",
		start + `null}`:                 "no tool_input.command",
		start + `{"command":["ls"]}}`:   "wrong type",
		start + `{"command":"\u0000"}}`: "NUL",
		start + `{"command":"` + strings.Repeat("'", 40_000) + `"}}`: "once quoted",
		`{"tool_name":"Bash","tool_input":{"command":"ls"}}`:         "cwd",
		strings.Repeat(" ", maxInput+1):                              "more than",
	} {
		if out, err := (Hook{Kind: Codex}).Answer(t.Context(), strings.NewReader(input)); len(out) > 0 || err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%.80q: got %q, %v", input, out, err)
		}
	}
}

func TestProgramGlobsMatchJustThePrograms(t *testing.T) {
	const dir = "/opt/[a] {b,c}*/"
	p, err := policy.Parse("test", wirejson.Must(fields{"agent": "a", "sandbox": fields{"filesystem": fields{"protected": Hook{Program: dir + "airlock"}.ProgramGlobs()}}}))
	check(t, err)
	for path, want := range map[string]bool{dir + "airlock": true, dir + "airlock-guest": true, dir + "runtimes/gvisor/runsc": true, dir + "other": false, "/opt/a b/airlock": false} {
		if p.Protected("/home", "/opt", path) != want {
			t.Errorf("%s: protected is not %v", path, want)
		}
	}
}

func TestAMissingProgramBlocks(t *testing.T) {
	sh := exec.Command("sh", "-c", Hook{Kind: Codex, Program: filepath.Join(t.TempDir(), "gone")}.Command())
	if err := sh.Run(); sh.ProcessState.ExitCode() != 2 {
		t.Fatal(err)
	}
}

func TestClaudesScriptGivesItsCommand(t *testing.T) {
	const setup = `source /h/shell-snapshots/s.sh 2>/dev/null || true && { 'eval' 'case $x in *) :;; esac' || :; } && `
	for script, want := range map[string]string{
		setup + `eval 'echo '"'"'a b'"'"' $HOME *' < /dev/null && pwd -P >| /tmp/c-cwd`: `echo 'a b' $HOME *`,
		setup + "eval 'cat <<E\nx && pwd -P >| /etc/x\nE' && pwd -P >| /tmp/c-cwd":      "cat <<E\nx && pwd -P >| /etc/x\nE",
		`eval ls \< /dev/null && pwd -P >| /tmp/c-cwd`:                                  "ls < /dev/null",
	} {
		if got, file, ok := parseClaudeScript(script); !ok || got != want || file != "/tmp/c-cwd" {
			t.Errorf("%s: got %q and %q", script, got, file)
		}
	}
}

func TestOnlyWhatIsNoToolsScriptRunsOnTheHost(t *testing.T) {
	h := Hook{Kind: ClaudeCode, Home: t.TempDir()}
	t.Setenv("CLAUDE_PROJECT_DIR", "")
	t.Setenv("CLAUDE_CODE_EXECPATH", "")
	if sh, err := h.Shell(t.Context(), []string{"prettier --write ."}); err != nil || sh.Host == nil {
		t.Errorf("the user's hook: %+v, %v", sh, err)
	}
	for _, c := range [][2]string{{"", "source /h/shell-snapshots/s.sh; ls"}, {"", "ls; pwd -P >| /tmp/c"}, {"/bin/claude", "ls"}} {
		t.Setenv("CLAUDE_CODE_EXECPATH", c[0])
		if sh, err := h.Shell(t.Context(), c[1:]); err == nil {
			t.Errorf("%q: %+v", c, sh)
		}
	}
}

func TestAnInstalledHookRewritesNothingAndChecksTheRoute(t *testing.T) {
	h := Hook{Kind: ClaudeCode, Part: PartHook, Home: t.TempDir()}
	for _, c := range []struct{ prefix, mode, want string }{
		{h.GuardsDir() + "/x/bash", "default", `"allow"}`}, {h.GuardsDir() + "/x/bash", "plan", ""}, {"", "default", `"deny"`}, {"/bin/other", "default", `"deny"`},
	} {
		t.Setenv(PrefixVariable, c.prefix)
		out, err := h.Answer(t.Context(), bytes.NewReader(wirejson.Must(fields{
			"session_id": "s", "prompt_id": "p", "cwd": "/w", "permission_mode": c.mode, "tool_name": "Monitor", "tool_input": fields{"command": "ls"},
		})))
		if err != nil || !strings.Contains(string(out), c.want) || (c.want == "") != (len(out) == 0) {
			t.Errorf("%+v: %s, %v", c, out, err)
		}
	}
	t.Setenv(h.SessionVariable(), "s")
	for try := range 3 { // the first is left to another process
		sh, err := h.Shell(t.Context(), []string{"eval ls && pwd -P >| /tmp/c"})
		if q := sh.Request; err != nil || q.Turn != "p" || q.Workspace != "/w" || q.Background != (try < 2) {
			t.Errorf("try %d: %v, %v", try, q, err)
		}
		if try > 0 {
			sh.Begin()
		}
	}
}

func TestAnEditIsPredictedOnlyBeyondDoubt(t *testing.T) {
	for _, c := range []struct {
		before string
		edit   replacement
		after  string
	}{
		{"a b", replacement{Old: "b", New: "c"}, "a c"},
		{"a a", replacement{OldAlt: "a", NewAlt: "c", AllAlt: true}, "c c"},
		{"a\r\nb\r\n", replacement{Old: "a\nb", New: "b\na"}, "b\r\na\r\n"},
		{"", replacement{New: "new"}, "new"},
		{"a a", replacement{Old: "a", New: "c"}, ""},
		{"a  b", replacement{Old: "a b", New: "c"}, ""},
	} {
		if got, exact := (intent{edits: []replacement{c.edit}}).predict(c.before); got != c.after || exact != (c.after != "") {
			t.Errorf("%+v: %q, %v", c, got, exact)
		}
	}
}

func TestAPatchIsPredictedOnlyBeyondDoubt(t *testing.T) {
	const before = "a\ndata\n\nb\nb\n"
	for hunks, want := range map[string]string{
		"@@\n-a\n+c\n":                  "c\ndata\n\nb\nb\n",
		"-a\n@@ x\n data\n\n+new\n b\n": "data\n\nnew\nb\nb\n",
		"@@\n-ata\n+x\n":                "",
		"@@\n+no context\n":             "",
		"*** Move to: g\n@@\n-a\n+c\n":  "",
	} {
		intents := patchIntents("/w", "*** Begin Patch\n*** Update File: f\n"+hunks+"*** End Patch")
		if got, exact := intents[0].predict(before); exact != (want != "") || exact && got != want {
			t.Errorf("%q: %q, %v", hunks, got, exact)
		}
	}
}

func TestCodexsEnvironmentRefusesWhatItCannotGuard(t *testing.T) {
	home := t.TempDir()
	for call, want := range map[string]string{
		`"fs/copy","params":{}`: "does not know",
		`"fs/open","params":{"path":"file:///x","mode":"replace"}`:                                                           "does not know",
		`"fs/readFile","params":{"path":"file://` + home + `/key"}`:                                                          "own state",
		`"process/start","params":{"argv":["ls"],"sandbox":{"permissions":{"file_system":{"entries":[{"access":"deny"}]}}}}`: "deny paths",
	} {
		var toCodex, toServer bytes.Buffer
		e := &environment{Hook: Hook{Kind: Codex, Home: home}, out: &toCodex}
		if err := e.handle(t.Context(), []byte(`{"id":1,"method":`+call+"}"), &toServer); err != nil || toServer.Len() > 0 || !strings.Contains(toCodex.String(), want) {
			t.Errorf("%s: %v, %s, %s", call, err, &toServer, &toCodex)
		}
	}
}
