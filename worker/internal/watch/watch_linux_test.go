package watch

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

func TestEveryChangeIsNamedWithAndWithoutInotify(t *testing.T) {
	for _, polled := range []bool{false, true} {
		root := t.TempDir()
		at := func(rel string) string { return filepath.Join(root, rel) }
		write := func(rel string) error {
			return errors.Join(os.MkdirAll(filepath.Dir(at(rel)), 0o755), os.WriteFile(at(rel), []byte(rel), 0o644))
		}
		tree := New(root, time.Now().Add(-time.Second), func(dir string) bool { return dir == "skipped" })
		if polled {
			tree.Close()
		}
		want := func(err error, paths ...string) {
			t.Helper()
			got := tree.Changed()
			missed := slices.DeleteFunc(paths, func(p string) bool { return slices.Contains(got, p) })
			if err != nil || len(missed) > 0 || slices.Contains(got, "skipped/f") {
				t.Errorf("polled %v: %q misses %q; %v", polled, got, missed, err)
			}
		}
		want(errors.Join(write("d/e/f"), write("skipped/f")), "d", "d/e", "d/e/f")
		want(errors.Join(write("d/e/f"), write("skipped/f")), "d/e/f")
		want(os.Rename(at("d"), at("moved")), "d", "d/e/f", "moved", "moved/e/f")
		want(write("moved/e/g"), "moved/e/g")
		want(os.Remove(at("moved/e/f")), "moved/e/f")
		tree.Close()
	}
}
