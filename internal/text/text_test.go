package text_test

import (
	"testing"
	"unicode/utf8"

	"github.com/airlock/airlock/internal/text"
)

func TestWords(t *testing.T) {
	for got, want := range map[string]string{
		text.Line("é\x1b[2J\r\n\u202e\xff\u009b"): `é\x1b[2J\r\n\u202e\xff\u009b`,
		text.Block("a\tb\n\r"):                    "a\tb\n" + `\r`,
		text.Bytes(999):                           "999 B",
		text.Bytes(999_960):                       "1.0 MB",
		text.Bytes(1_199_999_955):                 "1.2 GB",
		text.Count(1, "file"):                     "1 file",
		text.Count(1234567, "directory"):          "1,234,567 directories",
		text.Clip("aéb", 2):                       "a…",
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func FuzzPathLosesNothing(f *testing.F) {
	for _, seed := range []string{"plain", "\xff", `\xff`, `\\x41`, "\\\xff", `\x`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, raw string) {
		if path := text.Path(raw); !utf8.ValidString(path) || text.RawPath(path) != raw {
			t.Fatalf("%q became %q and then %q", raw, path, text.RawPath(path))
		}
	})
}
