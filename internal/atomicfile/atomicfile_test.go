package atomicfile

import (
	"cmp"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"
)

func TestAFailedWriteLeavesTheOldFileAndNoDraft(t *testing.T) {
	dir := t.TempDir()
	path, want := filepath.Join(dir, "f"), "old"
	if err := WriteUnsynced(path, []byte(want)); err != nil {
		t.Fatal(err)
	}
	for _, failure := range []error{io.ErrShortWrite, nil} {
		err := Write(path, func(f *os.File) error {
			_, err := f.WriteString("new")
			return cmp.Or(err, failure)
		})
		if failure == nil {
			want = "new"
		}
		data, _ := os.ReadFile(path)
		if entries, _ := os.ReadDir(dir); !errors.Is(err, failure) || string(data) != want || len(entries) != 1 {
			t.Errorf("with %v: got %v, %q and %v", failure, err, data, entries)
		}
	}
}
