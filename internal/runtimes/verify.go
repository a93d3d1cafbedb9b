package runtimes

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// sumsFile lists what a directory of the cache held when it was installed, as sha256sum would.
const sumsFile = "SHA256SUMS"

// DropDamaged removes from the cache each named runtime whose files are no
// longer those that were installed, so that Resolve installs it again. It reads
// every byte of them.
func DropDamaged(ctx context.Context, progress io.Writer, names ...Name) error {
	for _, name := range names {
		dir := filepath.Dir(Find(name))
		// A guest built from a checkout has no list: go build checks it each time.
		if filepath.Dir(dir) != CacheDir() || strings.HasPrefix(filepath.Base(dir), checkoutGuestPrefix) {
			continue
		}
		if err := dropIfDamaged(ctx, name, dir, progress); err != nil {
			return fmt.Errorf("verify %s: %w", name, err)
		}
	}
	return nil
}

func dropIfDamaged(ctx context.Context, name Name, dir string, progress io.Writer) error {
	lock, err := lockCache(ctx, string(name), progress)
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	now, err := checksums(dir)
	if then, readErr := os.ReadFile(filepath.Join(dir, sumsFile)); err == nil && readErr == nil && now == string(then) {
		return nil
	}
	say(progress, "%s has changed since it was installed; replacing it", dir)
	return os.RemoveAll(dir)
}

func checksums(dir string) (string, error) {
	var list strings.Builder
	err := fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() || path == sumsFile {
			return err
		}
		sum, err := hashFile(sha256.New(), filepath.Join(dir, path))
		fmt.Fprintf(&list, "%x  %s\n", sum, path)
		return err
	})
	return list.String(), err
}

// hashFile returns the checksum of a file's content.
func hashFile(h hash.Hash, path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	_, err = io.Copy(h, f)
	return h.Sum(nil), errors.Join(err, f.Close())
}
