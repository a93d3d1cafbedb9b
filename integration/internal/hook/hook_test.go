package hook

import (
	"bytes"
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
	out, err := h.Rewrite(bytes.NewReader(encode(fields{"session_id": "../a b", "cwd": cwd, "tool_name": "Bash", "tool_input": input})))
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
		t.Errorf("the input became %s", encode(input))
	}
	if out, err := h.Rewrite(strings.NewReader("\ufeff" + `{"tool_name":"Read"}`)); len(out) > 0 || err != nil {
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
		if out, err := (Hook{Kind: Codex}).Rewrite(strings.NewReader(input)); len(out) > 0 || err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%.80q: got %q, %v", input, out, err)
		}
	}
}

func TestProgramGlobsMatchJustThePrograms(t *testing.T) {
	const dir = "/opt/[a] {b,c}*/"
	p, err := policy.Parse("test", encode(fields{"agent": "a", "sandbox": fields{"filesystem": fields{"protected": Hook{Program: dir + "airlock"}.ProgramGlobs()}}}))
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
