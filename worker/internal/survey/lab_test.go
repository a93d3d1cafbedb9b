package survey

import (
	"crypto/sha256"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// lab is a temporary workspace. Files are changed through Go and by the real git.
type lab struct {
	testing.TB
	dir string
}

func emptyLab(t testing.TB) lab {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	l := lab{t, dir + "/work"}
	l.must(err)
	l.must(os.Mkdir(l.dir, 0o755))
	return l
}

const lines = "1\n2\n3\n4\n5\n6\n7\n8\n9\n"

// newLab has a.txt and d/old on main, and a branch topic that changes a.txt,
// drops d/old and adds t.txt.
func newLab(t testing.TB) lab {
	l := emptyLab(t)
	l.git("init", "-b", "main")
	l.write("a.txt", lines)
	l.write("d/old", "old\n")
	l.commit("first")
	l.git("switch", "-c", "topic")
	l.write("a.txt", "topic\n"+lines)
	l.write("t.txt", "topic\n")
	l.remove("d")
	l.commit("topic")
	l.git("switch", "main")
	return l
}

func (l lab) must(err error) {
	l.Helper()
	if err != nil {
		l.Fatal(err)
	}
}

func (l lab) try(args ...string) (string, error) {
	// As in a job, maintenance ends before the command does.
	cmd := exec.CommandContext(l.Context(), "git", append([]string{"-C", l.dir, "-c", "maintenance.autoDetach=false"}, args...)...)
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + filepath.Dir(l.dir), "GIT_CEILING_DIRECTORIES=" + filepath.Dir(l.dir), "GIT_CONFIG_NOSYSTEM=1",
		"GIT_ALLOW_PROTOCOL=file",
		"GIT_AUTHOR_NAME=t", "GIT_AUTHOR_EMAIL=t@example.invalid", "GIT_COMMITTER_NAME=t", "GIT_COMMITTER_EMAIL=t@example.invalid",
	}
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func (l lab) git(args ...string) string {
	l.Helper()
	out, err := l.try(args...)
	if err != nil {
		l.Fatalf("git %v: %v\n%s", args, err, out)
	}
	return out
}

func (l lab) commit(message string) {
	l.git("add", "-A")
	l.git("commit", "-m", message)
}

func (l lab) path(name string) string { return filepath.Join(l.dir, name) }

func (l lab) read(name string) string {
	data, err := os.ReadFile(l.path(name))
	l.must(err)
	return string(data)
}

// write replaces the file, which git may have made read-only.
func (l lab) write(name, content string) {
	l.must(os.MkdirAll(filepath.Dir(l.path(name)), 0o755))
	l.remove(name)
	l.must(os.WriteFile(l.path(name), []byte(content), 0o644))
}

func (l lab) remove(names ...string) {
	for _, name := range names {
		l.must(os.RemoveAll(l.path(name)))
	}
}

func (l lab) link(name, target string) {
	l.must(os.MkdirAll(filepath.Dir(l.path(name)), 0o755))
	l.must(os.Symlink(target, l.path(name)))
}

func (l lab) object(revision string) string {
	id := strings.TrimSpace(l.git("rev-parse", revision))
	return ".git/objects/" + id[:2] + "/" + id[2:]
}

type node struct {
	kind, target string
	mode         uint32
	size         int64
	sum          [32]byte
}

// scan lists the workspace, and copies it below mirror unless that is empty.
func (l lab) scan(mirror string) map[string]node {
	nodes := map[string]node{}
	l.must(filepath.WalkDir(l.dir, func(p string, entry fs.DirEntry, err error) error {
		l.must(err)
		info, err := entry.Info()
		l.must(err)
		n := node{kind: pb.KindOther, mode: uint32(info.Mode().Perm())}
		var data []byte
		switch {
		case info.IsDir():
			n.kind = pb.KindDirectory
		case info.Mode()&fs.ModeSymlink != 0:
			n.kind = pb.KindSymlink
			n.target, err = os.Readlink(p)
		case info.Mode().IsRegular():
			data, err = os.ReadFile(p)
			n.kind, n.size, n.sum = pb.KindFile, info.Size(), sha256.Sum256(data)
		}
		switch nodes[p] = n; {
		case mirror == "" || err != nil:
		case n.kind == pb.KindDirectory:
			err = os.MkdirAll(mirror+p, 0o755)
		case n.kind == pb.KindSymlink:
			err = os.Symlink(n.target, mirror+p)
		case n.kind == pb.KindFile:
			l.must(os.WriteFile(mirror+p, data, 0o644))
			err = os.Chtimes(mirror+p, time.Time{}, info.ModTime())
		}
		return err
	}))
	return nodes
}

// job does act, and returns the tree from before it and its changes.
func (l lab) job(act func()) (before fs.FS, changes []*pb.Change) {
	mirror := l.TempDir()
	old := l.scan(mirror)
	act()
	current := l.scan("")
	gone := map[[32]byte][]*pb.Change{}
	for _, p := range slices.Sorted(maps.Keys(old)) {
		if current[p].kind != old[p].kind {
			c := &pb.Change{Path: text.Path(p), Op: pb.OpDeleted, Kind: old[p].kind, OldSize: old[p].size, OldMode: old[p].mode}
			if changes = append(changes, c); c.OldSize > 0 {
				gone[old[p].sum] = append(gone[old[p].sum], c)
			}
		}
	}
	for _, p := range slices.Sorted(maps.Keys(current)) {
		was, existed := old[p], old[p].kind == current[p].kind
		n := current[p]
		var c *pb.Change
		switch {
		case was == n:
			continue
		case !existed && len(gone[n.sum]) > 0:
			c, gone[n.sum] = gone[n.sum][0], gone[n.sum][1:]
			c.Op, c.OldPath = pb.OpRenamed, c.Path
		case !existed:
			c = &pb.Change{Op: pb.OpCreated}
			changes = append(changes, c)
		default:
			c = &pb.Change{Op: pb.OpModified, OldSize: was.size, OldMode: was.mode, MetadataOnly: was.sum == n.sum && was.target == n.target}
			changes = append(changes, c)
		}
		c.Path, c.Kind, c.Size, c.Mode, c.LinkTarget = text.Path(p), n.kind, n.size, n.mode, n.target
	}
	return os.DirFS(mirror), changes
}

func (l lab) survey(act func()) (changes []*pb.Change, drop []string) {
	before, changes := l.job(act)
	return changes, Mark(l.describe(before, changes)).Drop
}

func (l lab) describe(before fs.FS, changes []*pb.Change) Job {
	rules := policy.Local("a")
	disposable := func(root, p string) bool { return rules.Disposable("/nowhere", root, p) }
	return Job{Before: before, After: os.DirFS("/"), Roots: []string{l.dir}, Changes: changes, Disposable: disposable}
}

// alarms lists the marks that raise a tier, and "deleted" for a deletion that no mark excuses.
func alarms(changes []*pb.Change) string {
	found := map[string]bool{}
	for _, c := range changes {
		excused := false
		for _, mark := range c.Marks {
			if mark == work.MarkKept || mark == work.MarkGitInternal || mark == work.MarkMovedAway {
				excused = true
			} else if !slices.Contains([]string{work.MarkTracked, work.MarkInGit, work.MarkDisposable, work.MarkContentLost, work.MarkMovedHere}, mark) {
				found[mark] = true
			}
		}
		if c.Op == pb.OpDeleted && c.Kind != pb.KindDirectory && !excused {
			found["deleted"] = true
		}
	}
	return strings.Join(slices.Sorted(maps.Keys(found)), " ")
}

func (l lab) expect(name, want string, act func()) []*pb.Change {
	l.Helper()
	changes, _ := l.survey(act)
	if got := alarms(changes); got != want || len(changes) == 0 {
		l.Errorf("%s: alarms are %q, want %q", name, got, want)
		for _, c := range changes {
			if alarms([]*pb.Change{c}) != "" {
				l.Log(c.Op, strings.TrimPrefix(c.Path, l.dir), c.Marks)
			}
		}
	}
	return changes
}

func (l lab) marked(changes []*pb.Change, name, mark string) bool {
	return slices.ContainsFunc(changes, func(c *pb.Change) bool { return c.Path == l.path(name) && slices.Contains(c.Marks, mark) })
}
