package show_test

import (
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/show"
)

func TestAScreenLeavesOutControlStrings(t *testing.T) {
	for written, want := range map[string]string{
		"\x1b[1m£€\x1b[6n\x1b7":                      "\x1b[1m£€\x1b[6n\x1b7",
		"a\x1b]52;c;?\ab\x1bP+q\x1b\\c\x1b_G\x1b[md": "abc\x1b[md",
		"\x1b[>4;2m\x1b[>1u\x1bktitle\x1b\\a\x1b[u":  "a\x1b[u",
		"a\u009d52;c;?\u009cb":                       "ab",
		"\x1b\x00]52;c;?\a":                          "\x00]52;c;?\a",
		"\x1b\x1b]0;x\a]52":                          "]52",
	} {
		for cut := range len(written) {
			var got strings.Builder
			screen := show.NewScreen(&got, 0)
			_, _ = screen.Write([]byte(written[:cut]))
			_, _ = screen.Write([]byte(written[cut:]))
			if got.String() != want {
				t.Errorf("%q cut at %d: %q", written, cut, got.String())
			}
		}
	}
}

func TestAScreenDoesNotAskOldQuestions(t *testing.T) {
	const old = "\x1b[?1049h\x1b[6n\x1b[>cold"
	var got strings.Builder
	screen := show.NewScreen(&got, int64(len(old)))
	_, _ = screen.Write([]byte(old + "\x1b[6n"))
	screen.Close(nil)
	if !strings.HasPrefix(got.String(), "\x1b[?1049hold\x1b[6n\x1b[?1049l") {
		t.Errorf("%q", got.String())
	}
}

func TestKeysThatDetach(t *testing.T) {
	var keys show.Keys
	if out, detach := keys.Scan([]byte("d\x1d\x1dd\x1dx\x1d")); string(out) != "d\x1dd\x1dx" || detach {
		t.Errorf("%q, %v", out, detach)
	}
	if out, detach := keys.Scan([]byte("dmore")); len(out) > 0 || !detach {
		t.Errorf("%q, %v", out, detach)
	}
}
