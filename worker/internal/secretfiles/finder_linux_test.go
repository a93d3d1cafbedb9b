package secretfiles

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/airlock/airlock/internal/secrets"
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

func TestEveryChangeIsSeenAtOnce(t *testing.T) {
	for _, padding := range []int{0, 2 * watchFrom} {
		root, random, f := t.TempDir(), rand.New(rand.NewPCG(1, 2)), &Finder{}
		t.Cleanup(f.Close)
		for i := range padding {
			write(t, fmt.Sprint(root, "/pad/", i, "/f"), "")
		}
		dir := func() string {
			path := root
			for range 1 + random.IntN(3) {
				path += fmt.Sprint("/", random.IntN(3))
			}
			return path
		}
		for step := range 300 {
			for range 1 + random.IntN(4) {
				switch random.IntN(5) {
				case 0:
					_ = os.RemoveAll(dir())
				case 1:
					_ = os.Rename(dir(), dir()) // many of these cannot be done
				case 2:
					_ = os.Remove(dir() + "/.env")
				default:
					write(t, dir()+"/.env", fmt.Sprintf("TOKEN=value-%04d\n", step))
				}
			}
			var want []string
			values, _ := f.Values(root, anything)
			_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, _ error) error {
				if entry.Name() == ".env" {
					want = append(want, filepath.Dir(path))
					if value := secrets.Values(path, content(path))[0]; !slices.Contains(values, value) {
						t.Fatalf("padding %d, step %d: %s is missed", padding, step, path)
					}
				}
				return nil
			})
			if got, complete := f.Holding(root, []string{".env"}); !slices.Equal(got, slices.Sorted(slices.Values(want))) || !complete {
				t.Fatalf("padding %d, step %d: got %q, want %q", padding, step, got, want)
			}
		}
	}
}

func TestFormerValuesStayAndUnreadableFilesAreNotRead(t *testing.T) {
	root, outside, f := t.TempDir(), t.TempDir()+"/shut", &Finder{}
	write(t, outside, "TOKEN=not-for-the-job\n")
	write(t, root+"/.env", "TOKEN=first-value\n")
	if err := os.Symlink(outside, root+"/.env.local"); err != nil {
		t.Fatal(err)
	}
	readable := func(path string) bool { return path != outside }
	f.Values(root, readable)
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
	if values, complete := f.Values(root, anything); len(values) != 2100 || !complete {
		t.Errorf("%d values, complete: %t", len(values), complete)
	}
}

func TestASearchThatStopsShortSaysSoAndCoversTheLikelyPlaces(t *testing.T) {
	usual := limits
	t.Cleanup(func() { limits = usual })
	for name, limit := range map[string]*int{"directories": &limits.directories, "files": &limits.files, "values": &limits.values} {
		limits = usual
		*limit = 10
		root, f := t.TempDir(), &Finder{}
		for i := range 20 {
			write(t, fmt.Sprint(root, "/many/", i, "/.env"), fmt.Sprintf("TOKEN=value-%04d\n", i))
		}
		write(t, root+"/my/deep/project/.env", "TOKEN=deep-value\n")
		expect := func(found, complete bool, likely ...string) {
			t.Helper()
			if values, got := f.Values(root, anything, likely...); got != complete || slices.Contains(values, secrets.Value{Text: "deep-value"}) != found {
				t.Errorf("%s, with %q: complete is %t, with %v", name, likely, got, values)
			}
		}
		expect(false, false)
		expect(true, false, "", root+"/my/deep")
		if err := os.RemoveAll(root + "/many"); err != nil {
			t.Fatal(err)
		}
		expect(true, true)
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
	defer f.Close()
	for i := range 100_000 {
		write(b, fmt.Sprint(root, "/", i/1000, "/", i/10, "/", i), "")
	}
	write(b, root+"/.env", "TOKEN=first-value\n")
	b.Run("first", func(b *testing.B) {
		for b.Loop() {
			f.Close()
			f.Values(root, anything)
		}
	})
	b.Run("later", func(b *testing.B) {
		for b.Loop() {
			values, _ := f.Values(root, anything)
			f.Masker(values)
		}
	})
}
