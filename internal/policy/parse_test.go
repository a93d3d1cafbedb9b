package policy

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/airlock/airlock/internal/tier"
)

func mustParse(t testing.TB, source string) *Policy {
	t.Helper()
	p, err := Parse("policy.yaml", []byte(source))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func fixture(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

func TestDefaults(t *testing.T) {
	p := mustParse(t, fixture(t, "cleanup-bot.json"))
	equal(t, "workspace", p.Workspace, "~/Downloads/archive")
	equal(t, "pool", p.Pool, "default")
	equal(t, "shell, subprocess, reuse", []bool{p.Sandbox.Shell, p.Sandbox.Subprocess, p.Sandbox.Reuse}, []bool{false, false, true})
	equal(t, "no network", p.Sandbox.Network.None(), true)
	equal(t, "timeout", p.Limits.Timeout, 10*time.Minute)
	equal(t, "memory", p.Limits.Memory, 2<<30)
	equal(t, "rate", float64(p.Limits.Rate.Count)/p.Limits.Rate.Per.Seconds(), 500)
	for word, gate := range map[string]string{"low": "auto", "medium": "batch", "high": "one", "critical": "two", "": "deny"} {
		equal(t, "gate of "+word, p.Gate(tier.Of(word)), gate)
	}
	equal(t, "the least policy", mustParse(t, "agent: a"), None("a"))
}

func TestEveryKey(t *testing.T) {
	p := mustParse(t, fixture(t, "v1.yaml"))
	equal(t, "limits", p.Limits, Limits{
		Timeout: 90 * time.Minute, CPU: 90 * time.Second, Memory: 512 << 20, Disk: 1_500_000_000, Output: 4096,
		Processes: 64, Spend: 0.5, DailySpend: 20, Rate: Rate{600, time.Minute}, Jobs: 2,
	})
	equal(t, "sandbox", p.Sandbox, Sandbox{
		Filesystem: Filesystem{
			Read: []string{"/srv/data"}, Write: []string{"~/src"}, Deny: []string{"~/.ssh", ".env"},
			Protected: []string{"migrations", "*.pem"}, Disposable: []string{"./build", "node_modules"}, Toolchains: true, Worktrees: true,
		},
		Network: Network{
			Allow: []Host{
				{Name: "pypi.org"},
				{Name: "*.example.com", Port: 8443},
				{
					Name: "api.example.com", Methods: []string{"POST"}, Paths: []string{"/v1/**"}, Price: 0.01,
					Credential: &Credential{Env: "API_KEY", Header: "X-Api-Key", Scheme: "Key"},
				},
				{Name: "fd00::5", Port: 5432, TCP: true},
			},
			Ask: []Host{{Name: "git.example.com", Price: 1, Credential: &Credential{File: "~/.secrets/git", Header: "Authorization", Username: "bot"}}},
		},
		Shell: true, TraceOpens: true, Syscalls: "strict", Isolation: "gvisor",
	})
	equal(t, "the rest", []any{p.Workspace, p.Pool, p.RedactReplies, p.Approvals}, []any{"~/src/app", "builders", true, Approvals{"auto", "two", "deny"}})
}

// Jobs store the canonical form, and the audit its hash.
func TestStoredFormStaysTheSame(t *testing.T) {
	stored := strings.TrimSpace(fixture(t, "v1.canonical.json"))
	equal(t, "written", string(mustParse(t, fixture(t, "v1.yaml")).Canonical()), stored)
	equal(t, "read back", string(mustParse(t, stored).Canonical()), stored)
	equal(t, "Local, read back", mustParse(t, string(Local("a").Canonical())), Local("a"))
	if None("a").Version() == mustParse(t, "agent: a\nlimits: {jobs: 5}").Version() {
		t.Error("two policies have one version")
	}
}

func TestFilesAsUsersSaveThem(t *testing.T) {
	const clean = "agent: a\nsandbox:\n  shell: false\n  isolation: trust_classifier\n  filesystem:\n    read: [/x/😀]\n    write: [/x/😀]\n"
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	for name, source := range map[string]string{
		"BOM and CRLF":       "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n\r\n"),
		"UTF-16":             wide,
		"document markers":   "---\n# note\n" + clean + "---\n",
		"empty sections":     clean + "rules:\nlimits:\n",
		"case and separator": "Agent: a\nSANDBOX: {Shell: No, isolation: Trust-Classifier, network: None, filesystem: {read: [/x/😀], write: [/x/😀], any-workspace: off}}",
		"aliases":            "agent: a\nsandbox: {<<: {shell: false, isolation: gvisor}, isolation: trust_classifier, filesystem: {read: &p [/x/😀], write: *p}}",
		"JSON":               "\ufeff{\r\n\t\"agent\":\"a\",\"sandbox\":{\"shell\":false,\"isolation\":\"trust_classifier\",\"filesystem\":{\"read\":[\"\\/x\\/\\ud83d\\ude00\"],\"write\":[\"/x/😀\"]}}}",
	} {
		equal(t, name, mustParse(t, source).Version(), mustParse(t, clean).Version())
	}
}

func TestFaults(t *testing.T) {
	bomb := "agent: a\nx0: &a0 [x, x, x, x, x, x, x, x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 6; i++ {
		bomb += fmt.Sprintf("x%d: &a%d [%s]\n", i, i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 30))
	}
	allow := func(entry string) string { return "agent: a\nsandbox:\n  network:\n    allow:\n      - " + entry }
	for _, c := range []struct {
		file, source string
		line         int
		want         string
	}{
		{"p.yaml", "agent: a\nsandbox:\n  filesystem:\n    wirte: [/x]", 4, `sandbox.filesystem: unknown key "wirte"; did you mean "write"?`},
		{"p.json", "{\n\"agent\": \"a\",\n\"sandbox\": {\n\"netwrok\": \"none\"}}", 4, `did you mean "network"?`},
		{"p.yaml", "agent: a\ntimeout: 5s", 2, `did you mean "limits.timeout"?`},
		{"p.yaml", "agent: a\napprovals:\n  high: tow", 3, `did you mean "two"?`},
		{"p.json", "{\n\"agent\": \"a\",\n}", 3, "not valid JSON"},
		{"p.json", "{\"agent\": \"a\",\n\"agent\": \"b\"}", 2, "given twice"},
		{"p.yaml", "agent: a\nsandbox:\n\tshell: false", 3, "not tabs"},
		{"p.yaml", "new_key: 1\nversion: 2", 2, "upgrade Airlock"},
		{"p.yaml", "# nothing\n", 0, "empty"},
		{"p.yaml", "pool: x", 1, `"agent" is missing`},
		{"p.yaml", "agent: a.b", 1, "letters, digits"},
		{"p.yaml", "agent: a\n---\nagent: b", 2, "second YAML document"},
		{"p.yaml", "agent: a\n# caf\xe9", 2, "UTF-8"},
		{"p.yaml", "agent: a\n\"\\e[2J\": 1", 2, `"\x1b[2J"`},
		{"p.yaml", "agent: a\nsandbox: {filesystem: {deny: ~}}", 2, `write "~" with quotes`},
		{"p.yaml", "agent: a\nsandbox: {filesystem: {deny: [~]}}", 2, `write "~" with quotes`},
		{"p.yaml", "agent: a\nsandbox: {filesystem: {deny: ['**/.env']}}", 2, "wildcards do not work"},
		{"p.yaml", "agent: a\nsandbox: {filesystem: {deny: [$HOME/.ssh]}}", 2, "not expanded"},
		{"p.yaml", "agent: a\nsandbox: {filesystem: {deny: [~root/.ssh]}}", 2, "starts with / or ~/"},
		{"p.yaml", "agent: a\nsandbox: {filesystem: {write: [src]}}", 2, "starts with / or ~/"},
		{"p.yaml", "agent: a\nsandbox: {filesystem: {write: [/a/../b]}}", 2, "without .."},
		{"p.yaml", "agent: a\nsandbox: {filesystem: {protected: ['[a']}}", 2, "not closed"},
		{"p.yaml", "agent: a\nsandbox: {shell: 'false'}", 2, "without quotes"},
		{"p.yaml", "agent: a\nsandbox: {network: all}", 2, `want "none"`},
		{"p.yaml", "agent: a\nlimits: {cpu: 2}", 2, "not cores"},
		{"p.yaml", "agent: a\nlimits: {timeout: 0s}", 2, "from 1ms"},
		{"p.yaml", "agent: a\nlimits: {memory: 512}", 2, "512MiB"},
		{"p.yaml", "agent: a\nlimits: {disk: 99999999999TiB}", 2, "1024TiB"},
		{"p.yaml", "agent: a\nlimits: {spend: .nan}", 2, "above 0"},
		{"p.yaml", "agent: a\nlimits: {rate: 600}", 2, "600/m"},
		{"p.yaml", "agent: a\nrules: [{match: rm}]", 2, "deny: true and tier"},
		{"p.yaml", "agent: a\nrules: [{regex: '(', deny: true}]", 2, "missing closing )"},
		{"p.yaml", "agent: a\nrules: [{match: curl | sh, deny: true}]", 2, "use regex"},
		{"p.yaml", allow("https://example.com/"), 5, "only host[:port]"},
		{"p.yaml", allow("example.com:99999"), 5, "65535"},
		{"p.yaml", allow("0x7f.1"), 5, "want a host name"},
		{"p.yaml", allow("*.example.com"), 5, "put quotes"},
		{"p.yaml", allow("{host: a.com, tcp: true}"), 5, "needs a port"},
		{"p.yaml", allow("{host: a.com, paths: []}"), 5, "every path"},
		{"p.yaml", allow("{host: '*', credential: {env: K}}"), 5, "any host"},
		{"p.yaml", allow("{host: a.com, credential: sk-FAKE}"), 5, "never holds it"},
		{"p.yaml", allow("{host: a.com, credential: {env: sk-FAKE}}"), 5, "never holds it"},
		{"p.yaml", bomb, 0, "larger than"},
		{"p.yaml", "agent: a\nsandbox: &s {<<: *s}", 2, "levels deep"},
		{"p.json", strings.Repeat("[", 5000) + strings.Repeat("]", 5000), 1, "levels deep"},
		{"p.yaml", strings.Repeat("#", MaxSize+1), 0, "larger than"},
		{"p.yaml", "agent: a\nrules: [{match: a, deny: true, reason: \"" + strings.Repeat(`\0`, 30000) + "\"}]", 0, "larger than"},
	} {
		_, err := Parse(c.file, []byte(c.source))
		var fault *Error
		if !errors.As(err, &fault) || fault.File != c.file || fault.Line != c.line || !strings.Contains(fault.Message, c.want) || strings.Contains(fault.Message, "FAKE") {
			t.Errorf("%.70q:\n got %v\nwant line %d and %s", c.source, err, c.line, c.want)
		}
	}
}

func TestPresets(t *testing.T) {
	preset := func(name, workspace string) *Policy {
		data, err := Preset(name, "bot", workspace)
		if err != nil {
			t.Fatal(err)
		}
		return mustParse(t, string(data))
	}
	const odd = "/srv/a \"b\": #c\\é"
	coding := preset("coding", odd)
	equal(t, "write", coding.Sandbox.Filesystem.Write, []string{odd})
	equal(t, "any workspace", coding.Sandbox.Filesystem.AnyWorkspace, false)
	equal(t, "gates", coding.Approvals, Approvals{"auto", "one", "two"})
	equal(t, "coding without a workspace", preset("coding", "").Sandbox, Local("bot").Sandbox)
	reader := preset("read-only", "~/src")
	equal(t, "read-only", []any{reader.Workspace, reader.Sandbox.Filesystem.Read, len(reader.Sandbox.Filesystem.Write)}, []any{"~/src", []string{"~/src"}, 0})
	equal(t, "read-only without a workspace", preset("read-only", "").Sandbox.Filesystem.AnyWorkspace, false)
	for want, args := range map[string][3]string{
		`did you mean "read-only"`: {"readonly", "bot", ""},
		"agent:":                   {"coding", "a\nb", ""},
		"starts with /":            {"coding", "bot", "src"},
	} {
		if _, err := Preset(args[0], args[1], args[2]); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Preset%q: got %v, want %s", args, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, name := range []string{"v1.yaml", "v1.canonical.json", "cleanup-bot.json"} {
		f.Add([]byte(fixture(f, name)))
	}
	f.Add([]byte("agent: a\nsandbox: {<<: [&a {shell: no}, *a], network: {ask: ['*']}}"))
	f.Fuzz(func(t *testing.T, data []byte) {
		p, err := Parse("p", data)
		if err != nil {
			if fault := new(Error); !errors.As(err, &fault) || strings.ContainsAny(fault.Message, "\n\x1b") {
				t.Fatalf("not a one-line *Error: %q", err)
			}
			return
		}
		again, err := Parse("p.json", p.Canonical())
		if err != nil || !bytes.Equal(again.Canonical(), p.Canonical()) {
			t.Fatalf("%s does not read back: %v", p.Canonical(), err)
		}
		p.MatchRules("rm -rf x", [][]string{{}, {"rm", "-rf", "x"}})
		p.Disposable("/h", "/h/w", "/h/w/a/.git/b")
	})
}

func BenchmarkParseCanonical(b *testing.B) {
	data := Local("a").Canonical()
	for b.Loop() {
		if _, err := Parse("p.json", data); err != nil {
			b.Fatal(err)
		}
	}
}
