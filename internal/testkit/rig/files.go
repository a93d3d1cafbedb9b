package rig

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// Write makes a file, and the directories above it.
func Write(t testing.TB, path, content string) {
	t.Helper()
	Check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	Check(t, os.WriteFile(path, []byte(content), 0o644))
}

// Read returns a file's content, or "<missing>".
func Read(path string) string {
	data, err := os.ReadFile(path)
	if err != nil {
		return "<missing>"
	}
	return string(data)
}

// Git runs git in a test's own directory, with none of the user's settings.
func Git(t testing.TB, dir string, args ...string) string {
	t.Helper()
	cmd := exec.Command("git", append([]string{"-c", "user.name=Test", "-c", "user.email=test@example.invalid",
		"-c", "init.defaultBranch=main", "-c", "maintenance.auto=false"}, args...)...)
	cmd.Dir = dir
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1", "GIT_CEILING_DIRECTORIES=" + filepath.Dir(dir)}
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("git %q: %v\n%s", args, err, out)
	}
	return string(out)
}

// Repository makes a git repository in which a.txt and d/old are committed.
func Repository(t testing.TB) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "work")
	Write(t, filepath.Join(dir, "a.txt"), "a\n")
	Write(t, filepath.Join(dir, "d/old"), "old\n")
	Git(t, dir, "init", "--template=")
	Git(t, dir, "add", ".")
	Git(t, dir, "commit", "-m", "Start")
	return dir
}

// Tree describes each path under a directory: its mode, and its content or target.
type Tree map[string]string

// Snapshot reads a tree.
func Snapshot(t testing.TB, dir string) Tree {
	t.Helper()
	tree := Tree{}
	Check(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		var content []byte
		if info.Mode().IsRegular() {
			content, err = os.ReadFile(path)
		}
		target, _ := os.Readlink(path) // empty for all but links
		tree[strings.TrimPrefix(path, dir)] = fmt.Sprintf("%v %.6x %s", info.Mode(), sha256.Sum256(content), target)
		return err
	}))
	return tree
}

// Differences lists where another tree is not the same. It is empty if they are.
func (a Tree) Differences(b Tree) (lines []string) {
	both := maps.Clone(a)
	maps.Copy(both, b)
	for _, path := range slices.Sorted(maps.Keys(both)) {
		if a[path] != b[path] {
			lines = append(lines, fmt.Sprintf("%q: %q, then %q", path, a[path], b[path]))
		}
	}
	return lines
}

// Unchanged ends the test if dir is no longer this tree.
func (a Tree) Unchanged(t testing.TB, dir string) {
	t.Helper()
	if differences := a.Differences(Snapshot(t, dir)); len(differences) > 0 {
		t.Fatalf("%s has changed:\n%s", dir, strings.Join(differences, "\n"))
	}
}
