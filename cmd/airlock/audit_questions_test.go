package main

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestWhoAsksForThePathThatTheAuditHas(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err := errors.Join(err, os.Mkdir(dir+"/real", 0o700), os.Symlink("real", dir+"/link")); err != nil {
		t.Fatal(err)
	}
	t.Chdir(dir + "/link")
	for given, want := range map[string]string{
		dir + "/link/gone/file": dir + "/real/gone/file",
		dir + "/link/":          dir + "/real",
		dir + "/link":           dir + "/link",
		"../link/file":          dir + "/real/file",
		"gone/":                 dir + "/real/gone",
		".":                     dir + "/real",
		"/":                     "",
	} {
		if got, err := recordedPath(given); got != want || err != nil {
			t.Errorf("%s: want %q, got %q, %v", given, want, got, err)
		}
	}
}
