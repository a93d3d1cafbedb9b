package settings

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
)

const maxFile = 1 << 20

// Copy returns a directory within dir that has clean copies of the files, which are given by their names there.
// It is named after what the originals hold, so it never changes under a running job, and is made only once.
func Copy(dir string, files map[string]string) (string, error) {
	sum, texts := sha256.New(), map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		// A job must do without a file that the user's own tool could not read either.
		if info, err := os.Stat(files[name]); err != nil || !info.Mode().IsRegular() || info.Size() > maxFile {
			continue
		}
		if data, err := os.ReadFile(files[name]); err == nil {
			texts[name] = string(data)
			_, _ = fmt.Fprintf(sum, "%q %q\n", name, data)
		}
	}
	copies := filepath.Join(dir, fmt.Sprintf("%.8x", sum.Sum(nil)))
	if _, err := os.Stat(copies); err == nil {
		return copies, nil
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	draft, err := os.MkdirTemp(dir, "draft")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(draft) }()
	for name, text := range texts {
		file := filepath.Join(draft, name)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(file), 0o755), os.WriteFile(file, []byte(Clean(name, text)), 0o600))
	}
	if err == nil {
		if err = os.Rename(draft, copies); errors.Is(err, os.ErrExist) {
			err = nil // another job made them meanwhile
		}
	}
	return copies, err
}
