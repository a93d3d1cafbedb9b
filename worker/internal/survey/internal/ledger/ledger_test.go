package ledger

import (
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func put(t *testing.T, dir, path, entry string) {
	t.Helper()
	l := Open[string](dir)
	l.Edit(path, func(old []string) []string { return append(old[max(len(old)-1, 0):], entry) })
	if err := l.Save(t.Context()); err != nil {
		t.Fatal(err)
	}
}

func TestHalfALineIsPassedOver(t *testing.T) {
	t.Parallel()
	const path = "/a\t\"b\"\né"
	dir := t.TempDir()
	put(t, dir, path, "first")
	put(t, dir, path, strings.Repeat("cut off", 20))
	file := Open[string](dir).file(pageOf(path))
	whole, _ := os.ReadFile(file)
	if err := os.Truncate(file, int64(len(whole)-1)); err != nil {
		t.Fatal(err)
	}
	put(t, dir, path, "second")
	if all, err := Open[string](dir).All(); err != nil || !reflect.DeepEqual(all, map[string][]string{path: {"first", "second"}}) {
		t.Errorf("the ledger has %q: %v", all, err)
	}
}

func TestOutdatedLinesGo(t *testing.T) {
	t.Parallel()
	dir, padding := t.TempDir(), strings.Repeat("x", 1000)
	for _, letter := range "abcdefghijklmnopqrstuvwxyz" {
		put(t, dir, "/a", padding+string(letter))
	}
	l := Open[string](dir)
	if got, err := l.Get("/a"); err != nil || !slices.Equal(got, []string{padding + "y", padding + "z"}) {
		t.Errorf("the ledger has %q: %v", got, err)
	}
	if data, _ := os.ReadFile(l.file(pageOf("/a"))); len(data) > 2*slack {
		t.Errorf("its file has %d bytes", len(data))
	}
}

func TestANewerFormatIsRefused(t *testing.T) {
	t.Parallel()
	l := Open[string](t.TempDir())
	if err := os.WriteFile(l.file(pageOf("/a")), []byte("airlock-ledger 2\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	l.Edit("/a", func([]string) []string { return nil })
	if _, err := l.Get("/a"); err == nil || l.Save(t.Context()) == nil {
		t.Error("it was read or written")
	}
}
