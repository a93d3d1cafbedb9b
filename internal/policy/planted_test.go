package policy

import (
	"strings"
	"testing"
)

func TestPlantedProgram(t *testing.T) {
	home := tree(t, "w/bin/wc", "other/bin/ls", "other/bin/make", "late/cat")
	for _, c := range []struct{ keys, programs, want string }{
		{"any_workspace: true", "echo ls", "~/other/bin/ls"},
		{"any_workspace: true", "cat grep", ""},
		{"any_workspace: true, deny: [~/other]", "ls", ""},
		{"write: [~/w]", "ls", ""},
		{"write: [~/w]", "wc", "~/w/bin/wc"},
	} {
		p := filesystem(t, c.keys)
		m, err := p.Resolve(home, "~/w")
		m.Env = []string{strings.ReplaceAll("PATH=~/w/bin:~/other/bin:/usr/bin:/bin:~/late", "~", home)}
		got := strings.ReplaceAll(p.PlantedProgram(m, strings.Fields(c.programs)), home, "~")
		equal(t, c.keys+" "+c.programs, []any{got, err}, []any{c.want, nil})
	}
}
