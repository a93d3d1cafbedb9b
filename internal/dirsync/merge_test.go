package dirsync

import (
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"
	"time"

	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// treeOf reads words such as "d/", "d/f=content" and "l>target".
func treeOf(words string) tree {
	t := tree{}
	for _, word := range strings.Fields(words) {
		if p, content, ok := strings.Cut(word, "="); ok {
			t[p] = entry{Kind: pb.KindFile, Hash: content}
		} else if p, target, ok := strings.Cut(word, ">"); ok {
			t[p] = entry{Kind: pb.KindSymlink, Target: target}
		} else {
			t[path.Clean(word)] = entry{Kind: pb.KindDirectory}
		}
	}
	return t
}

func merged(base, from, to tree, force bool) (tree, []string) {
	changes, conflicts := merge(base, from, touched(base, from, false, func(string) bool { return false }), to, force)
	after := maps.Clone(to)
	maps.Copy(after, changes)
	maps.DeleteFunc(after, func(_ string, e entry) bool { return !e.exists() })
	return after, conflicts
}

func TestMerge(t *testing.T) {
	for name, c := range map[string]struct{ base, from, to, want, conflicts string }{
		"each side edits a file":          {"a=1 b=1", "a=2 b=1", "a=1 b=2", "a=2 b=2", ""},
		"both make the same edit":         {"a=1", "a=2", "a=2", "a=2", ""},
		"both edit one file":              {"a=1", "a=2", "a=3", "", "a"},
		"a deletion meets an edit":        {"a=1", "", "a=2", "", "a"},
		"an edit meets a deletion":        {"a=1", "a=2", "", "", "a"},
		"no base deletes nothing":         {"", "a=1", "b=1", "a=1 b=1", ""},
		"no base replaces nothing":        {"", "a=1", "a=2", "", "a"},
		"a new file keeps its directory":  {"d/ d/a=1", "", "d/ d/a=1 d/new=1", "d/ d/new=1", ""},
		"a new file brings its directory": {"d/", "d/ d/a=1", "", "d/ d/a=1", ""},
		"a parent has become a link":      {"d/", "d/ d/a=1", "d>elsewhere", "", "d"},
		"a link replaces a new file":      {"d/", "d>elsewhere", "d/ d/new=1", "", "d/new"},
		"a directory replaces a link":     {"d>x", "d/ d/a=1", "d>x", "d/ d/a=1", ""},
	} {
		got, conflicts := merged(treeOf(c.base), treeOf(c.from), treeOf(c.to), false)
		if strings.Join(conflicts, " ") != c.conflicts || c.conflicts == "" && !maps.Equal(got, treeOf(c.want)) {
			t.Errorf("%s: got %v with the conflicts %v", name, got, conflicts)
		}
	}
}

func TestAMergeGivesATreeAndLosesNothing(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var grow func(into, like tree, dir string) tree
	grow = func(into, like tree, dir string) tree {
		for _, name := range []string{"a", "a-b", "c"} {
			p := path.Join(dir, name)
			e := like[p]
			if like == nil || random.IntN(6) == 0 {
				e = []entry{{}, treeOf("x/")["x"], treeOf("x/")["x"], treeOf("x=1")["x"], treeOf("x=2")["x"], treeOf("x>y")["x"]}[random.IntN(6)]
			}
			if e.exists() {
				into[p] = e
			}
			if e.isDir() && strings.Count(p, "/") < 2 {
				grow(into, like, p)
			}
		}
		return into
	}
	clean := 0
	for i := range 4000 {
		base, force := grow(tree{}, nil, "."), i%2 == 0
		from, to := grow(tree{}, base, "."), grow(tree{}, base, ".")
		after, conflicts := merged(base, from, to, force)
		if len(conflicts) > 0 {
			continue
		}
		clean++
		for p := range withParents(mapsUnion(base, from, to, after)) {
			orphan := after[p].exists() && path.Dir(p) != "." && !after[path.Dir(p)].isDir()
			missed := from[p] != base[p] && after[p] != from[p] && (from[p].exists() || !after[p].isDir())
			lost := !force && to[p] != base[p] && to[p].exists() && after[p] != to[p]
			if orphan || missed || lost {
				t.Fatalf("at %s, orphan %v, missed %v, lost %v\nbase %v\nfrom %v\nto %v\nafter %v", p, orphan, missed, lost, base, from, to, after)
			}
		}
	}
	if clean < 2500 {
		t.Fatalf("only %d merges had no conflict", clean)
	}
}

func mapsUnion(trees ...tree) tree {
	all := tree{}
	for _, t := range trees {
		maps.Copy(all, t)
	}
	return all
}

func TestTimesKeepBuildsRight(t *testing.T) {
	now := time.Now()
	ago := func(hours time.Duration) time.Time { return now.Add(-hours * time.Hour) }
	at := times(treeOf("new=1 a.c=2 a.o=2 skewed=1"), treeOf("a.c=1 a.o=1"), map[string]time.Time{"new": ago(3), "a.o": ago(2), "a.c": ago(1), "skewed": ago(-1)}, now)
	if !at["new"].Equal(ago(3)) || !at["a.o"].After(now) || !at["a.c"].After(at["a.o"]) || at["skewed"].Sub(now) > time.Millisecond {
		t.Fatal(at)
	}
}

func TestStoredBases(t *testing.T) {
	stored, err := readBase("testdata/base-1.json")
	if base := stored.Files; err != nil || !stored.Pushed || len(stored.Exclude) != 1 || len(base) != 3 || base[`bin/caf\xe9`].Size != 3 || base["bin"].Mode != 0o755 || base["latest"].Target != "bin" {
		t.Fatal(stored, err)
	}
	newer := filepath.Join(t.TempDir(), "base.json")
	if err := os.WriteFile(newer, []byte(`{"version":2,"files":[]}`), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := readBase(newer); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Fatal(err)
	}
}
