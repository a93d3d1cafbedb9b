package session

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Roots holds what the session's jobs have changed in their images: a delta at NAME/DIGEST for each.
func (s Session) Roots() string { return filepath.Join(s.dir, "roots") }

// Root returns the session's delta over an image, and makes it on first use.
// replaced says that it is new because the name stood for another image before.
func (s Session) Root(name, digest string) (dir string, replaced bool, err error) {
	dir = filepath.Join(s.Roots(), name, strings.TrimPrefix(digest, "sha256:"))
	if _, err := os.Lstat(dir); !errors.Is(err, fs.ErrNotExist) {
		return dir, false, err
	}
	earlier, _ := os.ReadDir(filepath.Dir(dir)) // missing until the first
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", false, err
	}
	return dir, len(earlier) > 0, os.Chmod(dir, 0o755) // jobs see this as the mode of /, whatever the worker's umask is
}

// Images returns the names of the images in which the session's jobs have run.
func (s Session) Images() (names []string) {
	entries, _ := os.ReadDir(s.Roots()) // missing until the first
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}
