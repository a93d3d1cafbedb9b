package dirsync

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/protocol"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// contents describes a directory in the words of treeOf, with a mode that is not the workspace's.
func contents(t *testing.T, dir string) string {
	var words []string
	for _, name := range names(t, dir)[1:] {
		info, err := os.Lstat(dir + name)
		check(t, err)
		word := name[1:] + "/"
		if target, err := os.Readlink(dir + name); err == nil {
			words = append(words, name[1:]+">"+target)
			continue
		} else if data, err := os.ReadFile(dir + name); err == nil {
			word = name[1:] + "=" + string(data)
		}
		if info.Mode().Perm() != 0o755 {
			word += fmt.Sprintf("(%o)", info.Mode().Perm())
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

// pullUntil stops a pull after so many steps, as a kill would. It reports false if the pull ended first.
func pullUntil(t *testing.T, steps int, ask Ask, dir string, o Options) (killed bool) {
	o.afterStep = func() {
		steps--
		if steps == 0 {
			panic("killed")
		}
	}
	defer func() { killed = steps == 0 && recover() != nil }()
	_, err := Pull(t.Context(), ask, dir, o)
	check(t, err)
	return false
}

func TestAKilledPullIsFinished(t *testing.T) {
	const before, after = "a=1 d/ d/x=2 f=3 gone=4 l>a z=5", "a=6 d=7 f/ f/y=8 l>z new/ new/moved=4 z=9"
	honest := func(*pb.File) {}
	noWorkspace := func(context.Context, protocol.Verb, *pb.JobRequest) (*pb.FileList, error) { return nil, fs.ErrNotExist }
	for _, edited := range []string{"", "a", "gone", "d/mine", "z"} {
		for steps, killed := 1, true; killed; steps++ {
			dir, o := t.TempDir(), Options{StateDir: t.TempDir()}
			pullUntil(t, -1, hostile(before, honest), dir, o)
			if killed = pullUntil(t, steps, hostile(after, honest), dir, o); !killed {
				if steps < 15 {
					t.Fatalf("the pull had only %d steps", steps)
				}
				break
			}
			file := filepath.Join(dir, edited)
			if edited != "" && errors.Join(os.WriteFile(file, []byte("mine"), 0o600), os.Chmod(file, 0o755)) != nil {
				continue // its directory has gone
			}
			// The first try to finish it is killed too, and the second needs no workspace.
			o.afterStep = func() { panic("killed") }
			func() {
				defer func() { _ = recover() }()
				_, _ = Push(t.Context(), noWorkspace, dir, o)
			}()
			o.afterStep = nil
			if _, err := Push(t.Context(), noWorkspace, dir, o); !errors.Is(err, fs.ErrNotExist) {
				t.Fatalf("%q, step %d: %v", edited, steps, err)
			}
			want := map[string]string{
				"": after, "a": strings.Replace(after, "a=6", "a=mine", 1), "z": strings.Replace(after, "z=9", "z=mine", 1),
				"gone": strings.Replace(after, "l>z", "gone=mine l>z", 1), "d/mine": strings.Replace(after, "d=7", "d/ d/mine=mine", 1),
			}[edited]
			if got := contents(t, dir); got != want {
				t.Fatalf("%q, step %d: got %s, want %s", edited, steps, got, want)
			}
			next, err := Pull(t.Context(), hostile(after, honest), dir, o)
			if edited == "" && (err != nil || len(next.Changes) > 0 || contents(t, dir) != after) || edited != "" && !slices.Equal(next.Conflicts, []string{edited}) {
				t.Fatalf("%q, step %d: the next pull gave %+v, %v", edited, steps, next, err)
			}
		}
	}
}

func TestStoredJournals(t *testing.T) {
	var j journal
	check(t, readJSON("testdata/pull-1.json", &j, &j.Version, journalVersion))
	if j.Workspace != "W" || !j.Base.Pushed || j.Changes["a"].Size != 2 || j.Changes["b"].exists() || !maps.Equal(j.Edits, j.Changes) || !maps.Equal(j.Old, j.Base.Files) || j.Times["a"].IsZero() {
		t.Fatalf("%+v", j)
	}
}

func TestRenames(t *testing.T) {
	sized := func(words string) tree {
		all := treeOf(words)
		for p, e := range all {
			e.Size = int64(len(e.Hash))
			all[p] = e
		}
		return all
	}
	to, from := sized("a=1 b=1 c=2 e= f=3 stays=4"), sized("d/ d/a=1 d/b=1 d/third=1 c/ c/c=2 e2= f=5 g=3 stays=4 copy=4")
	changes, _ := merge(to, from, touched(to, from, false, func(string) bool { return false }), to, false)
	if got := renames(changes, to); !maps.Equal(got, map[string]string{"d/a": "a", "d/b": "b"}) {
		t.Fatal(got)
	}
}
