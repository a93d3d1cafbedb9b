package shell_test

import (
	"slices"
	"testing"

	"github.com/airlock/airlock/internal/shell"
)

func TestSplitReadsWhatJoinWrites(t *testing.T) {
	argv := []string{"echo", "", "a b", "it's", "$HOME", "~", "*", "{a,b}", "new\nline", `back\slash`, "A=1", "#", "`x`"}
	if got, err := shell.Split(shell.Join(argv), "/h"); err != nil || !slices.Equal(got, argv) {
		t.Errorf("%q, %v", got, err)
	}
	if got, err := shell.Split(`ls ~/Downloads "a b" *.txt`, "/h"); err != nil || !slices.Equal(got, []string{"ls", "/h/Downloads", "a b", "*.txt"}) {
		t.Errorf("%q, %v", got, err)
	}
}

func TestSplitRefusesShellSyntax(t *testing.T) {
	for _, line := range []string{"a | b", "a; b", "a && b", "a > f", "a &", "A=1 b", "a $B", `a "$(b)"`, "a <(b)", "a {1..9999999}", "(a)", "a '", "# only"} {
		if got, err := shell.Split(line, "/h"); err == nil {
			t.Errorf("%q became %q", line, got)
		}
	}
}
