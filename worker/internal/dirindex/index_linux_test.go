package dirindex

import (
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func write(t testing.TB, path string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		t.Fatal(err)
	}
}

func envFiles(enter func(string) bool) Query {
	return Query{Enter: enter, Key: "env", Wants: func(name string) bool { return name == ".env" }}
}

func everywhere(string) bool { return true }

// walk lists each directory's names, and the paths that envFiles wants.
func walk(root string) (names map[string][]string, found []string) {
	names = map[string][]string{}
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, _ error) error {
		if path != root {
			names[filepath.Dir(path)] = append(names[filepath.Dir(path)], entry.Name())
		}
		if entry.Name() == ".env" {
			found = append(found, path)
		}
		return nil
	})
	slices.Sort(found)
	return names, found
}

func matches(t *testing.T, s *Snapshot, names map[string][]string) {
	t.Helper()
	for dir, want := range names {
		if got := slices.Sorted(maps.Keys(s.Listing(dir).Names())); !slices.Equal(got, want) {
			t.Fatalf("%s had %q, not %q", dir, want, got)
		}
	}
}

func TestASnapshotHasEveryEarlierChangeAndNoLaterOne(t *testing.T) {
	for _, padding := range []int{0, 2 * watchFrom} {
		root, random := t.TempDir(), rand.New(rand.NewPCG(1, 2))
		for i := range padding {
			write(t, fmt.Sprint(root, "/pad/", i, "/f"))
			write(t, fmt.Sprint(root, "/", strings.Repeat("long", 20), i)) // so that the top takes events without being read
		}
		dir := func() string {
			path := root
			for range random.IntN(4) {
				path += fmt.Sprint("/", random.IntN(3))
			}
			return path
		}
		file := func() string { return dir() + "/" + []string{".env", "a", "b"}[random.IntN(3)] }
		var earlier *Snapshot
		var earlierNames map[string][]string
		for step := range 300 {
			for range 1 + random.IntN(4) {
				switch random.IntN(8) { // many of these cannot be done
				case 0:
					_ = os.RemoveAll(dir() + "/0")
				case 1:
					_ = os.Rename(dir()+"/1", dir()+"/2")
				case 2:
					_ = os.Rename(file(), file())
				case 3:
					_ = os.Remove(file())
				case 4:
					_ = unix.Renameat2(unix.AT_FDCWD, file(), unix.AT_FDCWD, root+"/a", unix.RENAME_EXCHANGE)
				default:
					write(t, file())
				}
			}
			s := Take(root, envFiles(everywhere))
			names, found := walk(root)
			matches(t, s, names)
			if !s.Complete || !slices.Equal(s.Found, found) {
				t.Fatalf("padding %d, step %d: got %q, want %q", padding, step, s.Found, found)
			}
			if earlier != nil {
				matches(t, earlier, earlierNames)
				earlier.Close()
			}
			earlier, earlierNames = s, names
		}
		earlier.Close()
	}
}

func TestLostEventsAndARetiredIndexLoseNothing(t *testing.T) {
	root := t.TempDir()
	for i := range 2 * watchFrom {
		write(t, fmt.Sprint(root, "/", i, "/f"))
	}
	check := func(change string) {
		t.Helper()
		write(t, root+change)
		_, want := walk(root)
		if got, _ := Find(root, envFiles(everywhere)); !slices.Equal(got, want) {
			t.Fatalf("got %q, want %q", got, want)
		}
	}
	check("/1/.env")
	check("/2/.env")
	limit, _ := os.ReadFile("/proc/sys/fs/inotify/max_queued_events")
	queued, _ := strconv.Atoi(strings.TrimSpace(string(limit)))
	for i := range min(queued, 100_000) + 1 {
		_ = os.Chmod(fmt.Sprint(root, "/", i%2, "/f"), 0o600)
	}
	_ = os.RemoveAll(root + "/3") // the next one may get its inode, but not its watch
	check("/3/f")
	check("/3/.env")
	indexes.Get(root).retire()
	check("/4/.env")
}

func TestAQueryGetsItsOwnDirectoriesUpToTheLimit(t *testing.T) {
	usual := MaxDirectories
	t.Cleanup(func() { MaxDirectories = usual })
	MaxDirectories = 10
	root := t.TempDir()
	for i := range 20 {
		write(t, fmt.Sprint(root, "/many/", i, "/.env"))
	}
	write(t, root+"/my/deep/project/.env")
	narrow := envFiles(func(dir string) bool { return !strings.HasPrefix(dir, root+"/many") })
	for range 2 {
		if _, complete := Find(root, envFiles(everywhere)); complete {
			t.Error("25 directories fit in 10")
		}
		if found, complete := Find(root, narrow); !complete || !slices.Equal(found, []string{root + "/my/deep/project/.env"}) {
			t.Errorf("%q, complete: %t", found, complete)
		}
	}
}

func TestGoneNamesWhatWasRemoved(t *testing.T) {
	root := t.TempDir()
	for _, name := range []string{"/a/f", "/b/f", "/b/g"} {
		write(t, root+name)
	}
	s := Take(root, envFiles(everywhere))
	defer s.Close()
	_, _ = os.RemoveAll(root+"/a"), os.Rename(root+"/b/f", root+"/b/h")
	if got := slices.Sorted(slices.Values(s.Gone())); !slices.Equal(got, []string{root + "/a", root + "/b/f"}) {
		t.Errorf("%q", got)
	}
}
