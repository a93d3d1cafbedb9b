package secretfiles

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/secrets"
	"github.com/airlock/airlock/worker/internal/dirindex"
)

func write(t testing.TB, path, content string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

func anything(string) bool { return true }

func TestFormerValuesStayAndUnreadableFilesAreNotRead(t *testing.T) {
	root, outside, f := t.TempDir(), t.TempDir()+"/shut", &Finder{}
	write(t, outside, "TOKEN=not-for-the-job\n")
	write(t, root+"/.env", "TOKEN=first-value\n")
	if err := os.Symlink(outside, root+"/.env.local"); err != nil {
		t.Fatal(err)
	}
	readable := func(path string) bool { return path != outside }
	_, _ = f.Values(root, readable)
	write(t, root+"/.env", "TOKEN=other-value\n")
	if got, _ := f.Values(root, readable); !slices.Equal(got, []secrets.Value{{Text: "other-value"}, {Text: "first-value"}}) {
		t.Errorf("%v", got)
	}
}

func TestThousandsOfSecretFilesAreAllRead(t *testing.T) {
	root, f := t.TempDir(), &Finder{}
	for i := range 2100 {
		write(t, fmt.Sprint(root, "/", i, ".env"), fmt.Sprintf("TOKEN=value-%04d\n", i))
	}
	if values, err := f.Values(root, anything); len(values) != 2100 || err != nil {
		t.Errorf("%d values, %v", len(values), err)
	}
}

func TestASearchPastALimitFailsUntilTheExcessIsDeniedOrGone(t *testing.T) {
	for name, limit := range map[string]*int{"directories": &dirindex.MaxDirectories, "secret files": &limits.files, "values": &limits.values} {
		usual, root, f := *limit, t.TempDir(), &Finder{}
		*limit = 10
		for i := range 20 {
			write(t, fmt.Sprint(root, "/many/", i, "/.env"), fmt.Sprintf("TOKEN=value-%04d\n", i))
		}
		write(t, root+"/my/deep/project/.env", "TOKEN=deep-value\n")
		finds := func(readable func(string) bool) {
			t.Helper()
			if values, err := f.Values(root, readable); err != nil || !slices.Contains(values, secrets.Value{Text: "deep-value"}) {
				t.Errorf("%s: %v, %v", name, values, err)
			}
		}
		if _, err := f.Values(root, anything); !strings.HasPrefix(fmt.Sprint(err), "over 10 "+name) {
			t.Errorf("%s: %v", name, err)
		}
		finds(func(path string) bool { return !strings.HasPrefix(path, root+"/many") })
		if err := os.RemoveAll(root + "/many"); err != nil {
			t.Fatal(err)
		}
		finds(anything)
		*limit = usual
	}
}

func TestEveryValueThatAJobWritesIsMaskedUpToTheLimit(t *testing.T) {
	usual, m := limits, &Made{}
	t.Cleanup(func() { limits = usual })
	limits.values = 5000
	for i := range limits.values {
		m.Take("/.env", fmt.Appendf(nil, "TOKEN=value-%04d\n", i))
		if masker, err := m.Masker(); err != nil || masker.Text(fmt.Sprintf("value-0000 value-%04d", i)) != "********** **********" {
			t.Fatalf("value %d: %v", i, err)
		}
	}
	m.Take("/.env", []byte("TOKEN=one-too-many\n"))
	if _, err := m.Masker(); err == nil || len(m.batches) > 13 {
		t.Errorf("%d batches, %v", len(m.batches), err)
	}
}

func TestAWorkspaceInACacheHasSecretFilesToo(t *testing.T) {
	m := &Made{Covers: anything, Roots: []string{"", "/home", "/home/.cache/w"}}
	for path, want := range map[string]bool{"/home/.cache/w/.env": true, "/home/.cache/w/node_modules/.env": false, "/home/.cache/.env": false} {
		if got := m.Pick(path); (got == path) != want {
			t.Errorf("%s: %q", path, got)
		}
	}
}

func BenchmarkValuesAmong100000Files(b *testing.B) {
	root, f := b.TempDir(), &Finder{}
	for i := range 100_000 {
		write(b, fmt.Sprint(root, "/", i/1000, "/", i/10, "/", i), "")
	}
	write(b, root+"/.env", "TOKEN=first-value\n")
	_, _ = f.Values(root, anything)
	for b.Loop() {
		values, _ := f.Values(root, anything)
		f.Masker(values)
	}
}
