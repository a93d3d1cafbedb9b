package policy

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
)

func TestAllowKeepsTheText(t *testing.T) {
	const agent = "# mine\nagent: a\n"
	for _, c := range []struct{ source, want string }{
		{agent, agent + "sandbox:\n  network:\n    allow:\n      - \"x.test\"\n"},
		{agent + "sandbox:\n    network: none # for now\n\n    shell: true\n", agent + "sandbox:\n    network: # for now\n      allow:\n        - \"x.test\"\n\n    shell: true\n"},
		{agent + "sandbox:\n  network:\n    allow:\n    - host: b.test # é\n      methods: [\n        POST\n      ]\n# end\n",
			agent + "sandbox:\n  network:\n    allow:\n    - host: b.test # é\n      methods: [\n        POST\n      ]\n    - \"x.test\"\n# end\n"},
		{agent + "sandbox: {network: {allow: [b.test]}}", agent + `sandbox: {network: {allow: ["x.test", b.test]}}`},
		{agent + "sandbox:\n  network:\n    allow: []\n", agent + "sandbox:\n  network:\n    allow: [\"x.test\"]\n"},
		{"agent: a\r\nsandbox:\r\n", "agent: a\r\nsandbox:\r\n  network:\r\n    allow:\r\n      - \"x.test\"\r\n"},
		{`{"agent": "a"}`, `{"sandbox": {"network": {"allow": ["x.test"]}}, "agent": "a"}`},
		{"{\n\t\"agent\": \"a\",\n\t\"sandbox\": {\"network\": \"none\"}\n}\n", "{\n\t\"agent\": \"a\",\n\t\"sandbox\": {\"network\": {\"allow\": [\"x.test\"]}}\n}\n"},
		{agent + "sandbox: {network: {allow: [X.test]}}", agent + "sandbox: {network: {allow: [X.test]}}"},
	} {
		if got, err := Allow([]byte(c.source), []string{"x.test"}, false); err != nil || string(got) != c.want {
			t.Errorf("%q became %q, %v; want %q", c.source, got, err, c.want)
		}
	}
}

func TestAllowTakesRegistriesAndPorts(t *testing.T) {
	for _, p := range []*Policy{Local("local"), None("bare")} {
		source, err := Allow(p.Text(), []string{"@pypi", "pypi.org"}, false)
		if err == nil {
			source, err = Allow(source, []string{"[::1]:5432"}, true)
		}
		if err != nil {
			t.Fatal(err)
		}
		after, err := Parse("", source)
		if err != nil {
			t.Fatal(err)
		}
		if hosts := after.Sandbox.Network.Allow; fmt.Sprint(hosts) != "[pypi.org files.pythonhosted.org [::1]:5432]" || !hosts[2].TCP {
			t.Errorf("%v from\n%s", hosts, source)
		}
		if bytes.Contains(after.Canonical(), []byte("@pypi")) || !bytes.Equal(after.Text([]byte("agent: stale"), source), source) {
			t.Errorf("stored as %s", after.Canonical())
		}
	}
}

func TestAllowRefuses(t *testing.T) {
	for entry, want := range map[string]string{
		"@nmp": "there are @crates", "https://x.test/": "write only host", "a\"\n- b": "want a host name", "asked.test": "under ask",
	} {
		if _, err := Allow([]byte("agent: a\nsandbox: {network: {ask: [asked.test]}}"), []string{entry}, false); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v", entry, err)
		}
	}
	// Adding to a list that another key shares would change that one too.
	if _, err := Allow([]byte("agent: a\nsandbox:\n  network:\n    allow: &hosts [b.test]\n    ask: *hosts\n"), []string{"x.test"}, false); err == nil {
		t.Error("a shared list was changed")
	}
}

func TestAllowCommand(t *testing.T) {
	var entries []string
	for _, at := range []Host{{Name: "registry.npmjs.org", Port: 443}, {Name: "X.test", Port: 80}, {Name: "::1", Port: 81}, {Name: "x;rm"}, {Name: "--tcp"}} {
		if entry, ok := EntryFor(at.Name, at.Port); ok {
			entries = append(entries, entry)
		}
	}
	if got := AllowCommand("a", entries...); got != `airlock policy allow a @npm x.test "[::1]:81" -- --tcp` {
		t.Error(got)
	}
}

func TestConfirmKeepsTheText(t *testing.T) {
	const start = "# Mine.\nagent: a\n"
	for rest, want := range map[string]string{
		"approvals:\n  critical: two # Why.\n": "approvals:\n  critical: confirm # Why.\n",
		"approvals:\n    high: one\n":          "approvals:\n    critical: confirm\n    high: one\n",
		"":                                     "\napprovals:\n  critical: confirm\n",
	} {
		if got, err := Confirm([]byte(start + rest)); string(got) != start+want {
			t.Errorf("%q became %q: %v", rest, got, err)
		}
	}
}

func TestCodingListsMorePaths(t *testing.T) {
	source, err := Coding("a", Filesystem{Protected: []string{"/bin/guard", `/a "b"`}, Read: []string{"/skills"}})
	want := "two people.\n    protected:\n      - \"/bin/guard\"\n      - \"/a \\\"b\\\"\"\n    # The agent's skills.\n    read:\n      - \"/skills\"\n\n"
	if !bytes.HasPrefix(source, []byte("# A coding agent")) || !strings.Contains(string(source), want) {
		t.Errorf("%v:\n%s", err, source)
	}
}
