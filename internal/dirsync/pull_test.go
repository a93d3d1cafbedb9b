package dirsync

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/protocol"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// hostile answers a pull with any list of files, in the words of treeOf, in order. Each read calls onRead first.
func hostile(words string, onRead func(*pb.File)) Ask {
	var listed []*pb.File
	for _, word := range strings.Fields(words) {
		for p, e := range treeOf(word) {
			file := &pb.File{Path: p, Kind: e.Kind, Mode: new(uint32(0o4755)), LinkTarget: e.Target, Data: []byte(e.Hash)}
			file.Hash, file.Size, _ = protocol.Hash(strings.NewReader(e.Hash))
			listed = append(listed, file)
		}
	}
	return func(_ context.Context, verb protocol.Verb, q *pb.JobRequest) (*pb.FileList, error) {
		list := &pb.FileList{Workspace: &pb.Workspace{Id: "../id"}, Files: listed}
		if verb == protocol.VerbRead {
			list.Files = nil
			for _, asked := range append(q.Files, &pb.File{Path: q.Path}) {
				if i := slices.IndexFunc(listed, func(f *pb.File) bool { return f.Path == asked.Path }); i >= 0 {
					list.Files = append(list.Files, &pb.File{Data: listed[i].Data[asked.Offset:]})
					onRead(list.Files[len(list.Files)-1])
				}
			}
		}
		return list, nil
	}
}

// names lists what is below a directory, but for an unfinished pull's own.
func names(t *testing.T, dir string) (found []string) {
	t.Helper()
	check(t, filepath.WalkDir(dir, func(p string, d os.DirEntry, err error) error {
		if err == nil && d.Name() == pullDir {
			return filepath.SkipDir
		}
		found = append(found, strings.TrimPrefix(p, dir))
		return err
	}))
	return found
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestPullRefusesAHostileWorkspace(t *testing.T) {
	honest := func(*pb.File) {}
	for name, ask := range map[string]Ask{
		"a path that climbs":              hostile("../outside/f=x", honest),
		"one that climbs in escapes":      hostile(`\x2e\x2e/ \x2e\x2e/f=x`, honest),
		"an absolute path":                hostile("/f=x", honest),
		"a path through its own link":     hostile("l>../outside l/f=x", honest),
		"a directory that turns a link":   hostile("l/ l/f=x l>../outside", honest),
		"a path through a local link":     hostile("out/ out/f=x", honest),
		"other bytes than it listed":      hostile("a=x b=x", func(f *pb.File) { f.Data = []byte("y") }),
		"fewer bytes than it listed":      hostile("a=xx", func(f *pb.File) { f.Data, f.More = nil, true }),
		"masked bytes":                    hostile("a=x", func(f *pb.File) { f.Masked = true }),
		"a hook":                          hostile(".git/ .git/hooks/ .git/hooks/pre-commit=x", honest),
		"a hook in other letters":         hostile(".GIT/ .GIT/Hooks/ .GIT/Hooks/pre-commit=x", honest),
		"a link for the hooks":            hostile(".git/ .git/hooks>../scripts", honest),
		"git's settings":                  hostile(".git/ .git/config=[core]fsmonitor=x", honest),
		"a git directory by another name": hostile("sub/ sub/HEAD=x sub/objects/ sub/refs/", honest),
		"a shell's start-up file":         hostile("sub/ sub/.envrc=x", honest),
		"a name that cannot be made":      hostile("a=x d/ d/b=x "+strings.Repeat("z", 300)+"=x", honest),
	} {
		top := t.TempDir()
		dir := filepath.Join(top, "dir")
		check(t, os.Mkdir(dir, 0o755))
		check(t, os.Mkdir(filepath.Join(top, "outside"), 0o755))
		check(t, os.Symlink("../outside", filepath.Join(dir, "out")))
		before := names(t, top)
		_, err := Pull(t.Context(), ask, dir, Options{StateDir: t.TempDir()})
		if after := names(t, top); err == nil || !slices.Equal(before, after) {
			t.Errorf("%s: %v, and it left %q", name, err, after)
		}
	}
}

func TestPullKeepsWhatItReplacesAndYieldsToALateEdit(t *testing.T) {
	dir, o := t.TempDir(), Options{StateDir: t.TempDir()}
	file := filepath.Join(dir, "a")
	_, err := Pull(t.Context(), hostile("a=1 gone=1 "+pullDir+">/", func(*pb.File) {}), dir, o)
	check(t, err)
	if info, err := os.Stat(file); err != nil || info.Mode() != 0o755 {
		t.Fatal(info, err)
	}
	edit := func(*pb.File) { check(t, os.WriteFile(file, []byte("mine"), 0o600)) }
	if got, err := Pull(t.Context(), hostile("a=2", edit), dir, o); err == nil || !slices.Equal(got.Conflicts, []string{"a"}) || len(names(t, dir)) != 3 {
		t.Fatal(got, err)
	}
	o.Force = true
	got, err := Pull(t.Context(), hostile("a=2", func(*pb.File) {}), dir, o)
	check(t, err)
	now, _ := os.ReadFile(file)
	kept, _ := os.ReadFile(filepath.Join(got.Replaced, "a"))
	if left, _ := os.ReadDir(dir); string(now) != "2" || string(kept) != "mine" || got.Bytes != 0 || len(left) != 1 || len(names(t, got.Replaced)) != 3 {
		t.Fatalf("%q, %q, %v", now, kept, left)
	}
}

func TestPullKnowsWhatTheLocalGitRuns(t *testing.T) {
	dir, honest := t.TempDir(), func(*pb.File) {}
	for _, args := range []string{"init -q --template=", "config core.hooksPath tools/hooks", "config include.path ../shared", "config filter.x.clean ./tools/clean"} {
		check(t, exec.Command("git", append([]string{"-C", dir}, strings.Fields(args)...)...).Run())
	}
	check(t, os.MkdirAll(dir+"/tools/hooks", 0o755))
	check(t, os.Symlink("../../scripts/lint", dir+"/tools/hooks/pre-commit"))
	o := Options{StateDir: t.TempDir()}
	ask := hostile("scripts/ scripts/lint=x scripts/other=x shared=x tools/ tools/clean=x tools/hooks/ tools/hooks/pre-push=x", honest)
	// To trust them somewhere else is not to trust them here.
	_, err := Pull(t.Context(), ask, t.TempDir(), Options{StateDir: o.StateDir, Trust: true})
	check(t, err)
	got, err := Pull(t.Context(), ask, dir, o)
	var paths []string
	for _, untrusted := range got.Untrusted {
		paths = append(paths, strings.Fields(untrusted)[0])
	}
	if err == nil || strings.Join(paths, " ") != "scripts/lint shared tools/clean tools/hooks/pre-push" {
		t.Fatal(got.Untrusted, err)
	}
}

func TestAnEmptiedDirectoryGetsEverythingAgain(t *testing.T) {
	dir, o := t.TempDir()+"/out", Options{StateDir: t.TempDir()}
	for range 2 {
		check(t, os.RemoveAll(dir))
		if got, err := Pull(t.Context(), hostile("a=1", func(*pb.File) {}), dir, o); err != nil || got.Impact.FilesCreated != 1 {
			t.Fatal(got, err)
		}
	}
}

func TestPlainGitSettings(t *testing.T) {
	const old = "[core]\n\tbare = false\n\tpager = less\n"
	for added, want := range map[string]bool{
		"": true,
		"[user]\n\tname = A B\n[branch \"x\"]\n\tremote = origin\n\tmerge = refs/heads/x\n": true,
		"[remote \"o\"]\n\turl = https://example.com/r.git\n":                               true,
		"[remote \"o\"]\n\turl = ext::sh\n":                                                 false,
		"\tfsmonitor = x\n":                                                                 false,
		"[include]\n\tpath = ../x\n":                                                        false,
		"[user]\n[core] editor = x\n":                                                       false,
		"[alias]\n\tpager = less\n":                                                         false,
		"[user]\n\tname = \\\n":                                                             false,
	} {
		if got := addsOnlyPlainSettings(old, old+added); got != want {
			t.Errorf("%q: %v", added, got)
		}
	}
}
