package wire

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func TestPlainWords(t *testing.T) {
	if got := (&Run{Script: " rm -f  a.txt --x=1"}).PlainWords(); !slices.Equal(got, []string{"rm", "-f", "a.txt", "--x=1"}) {
		t.Errorf("got %q", got)
	}
	own, err := exec.Command("bash", "-c", "compgen -b -k").Output()
	if err != nil {
		t.Fatal(err)
	}
	others := []string{"", " ", "A=1 ls", "./x", "-x", "%1", "ls *", "ls ~", "ls $x", "ls 'a b'", "ls\nls", "ls;ls", "ls #", "ls {a,b}", "ls >f", `ls a\ b`}
	for _, script := range append(strings.Fields(string(own)), others...) {
		if got := (&Run{Script: script}).PlainWords(); got != nil {
			t.Errorf("%q counts as %q", script, got)
		}
	}
	if (&Run{Script: "ls", CaptureState: true}).PlainWords() != nil {
		t.Error("only a shell can leave its state")
	}
}
