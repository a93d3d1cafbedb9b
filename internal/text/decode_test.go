package text_test

import (
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/text"
)

func TestDecode(t *testing.T) {
	for data, want := range map[string]string{
		"": "", "é": "é", "\ufeffé\n": "é\n", "\xff\xfe\xe9\x00": "é", "\xfe\xff\x00\xe9": "é",
	} {
		if got, err := text.Decode([]byte(data)); string(got) != want || err != nil {
			t.Errorf("%q gave %q, %v; want %q", data, got, err, want)
		}
	}
	for data, line := range map[string]int{"a\ncaf\xe9": 2, "\ufeffa\n\n\xff": 3, "a\x00b\x00": 1, "\xff\xfe\x00\x00a\x00\x00\x00": 1} {
		_, err := text.Decode([]byte(data))
		if bad, ok := errors.AsType[*text.NotTextError](err); !ok || bad.Line != line {
			t.Errorf("%q gave %v, want an error on line %d", data, err, line)
		}
	}
}

func TestAByteOrderMarkOverridesTheNamedEncoding(t *testing.T) {
	for _, c := range []struct{ name, data, want string }{
		{"windows-1252", "caf\xe9", "café"},
		{"CP1252", "\ufeffcafé", "café"},
		{"utf-16be", "\x00\xe9", "é"},
		{"utf-8", "caf\xe9", "caf\xe9"},
	} {
		var e text.Encoding
		if err := e.Set(c.name); err != nil {
			t.Fatal(err)
		}
		if got, err := io.ReadAll(e.Reader(strings.NewReader(c.data))); string(got) != c.want || err != nil {
			t.Errorf("%q in %s gave %q, %v; want %q", c.data, c.name, got, err, c.want)
		}
	}
	if err := new(text.Encoding).Set("unknown"); err == nil {
		t.Error("an unknown encoding was accepted")
	}
	err := text.Check(7, []byte("a\n\xe9"))
	if err == nil || !strings.Contains(err.Error(), "line 8") || !strings.Contains(err.Error(), "--encoding") {
		t.Errorf("got %v, want the line and the flag", err)
	}
}
