// Package atomicfile replaces a file whole or not at all.
package atomicfile

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// Write replaces path with what fill writes, which is synced first. The file is its owner's alone, unless fill changes the mode.
func Write(path string, fill func(*os.File) error) error {
	draft, err := os.CreateTemp(filepath.Dir(path), ".airlock-*")
	if err == nil {
		if err := fill(draft); err != nil {
			return Commit(draft, path, err)
		}
		err = Commit(draft, path, draft.Sync())
	}
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	return nil
}

// WriteFile is Write for content that is at hand.
func WriteFile(path string, data []byte, mode os.FileMode) error {
	return Write(path, func(f *os.File) error {
		_, err := f.Write(data)
		return errors.Join(err, f.Chmod(mode))
	})
}

// WriteUnsynced is Write for a file that need not outlast a power cut, and has one writer at a time.
// Its draft has a fixed name, so crashes leave one at most.
func WriteUnsynced(path string, data []byte) error {
	draft, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = draft.Write(data)
	return Commit(draft, path, err)
}

// Commit closes a draft and moves it to path. If that fails, or writing it gave an error, it removes the draft.
func Commit(draft *os.File, path string, err error) error {
	if err = cmp.Or(err, draft.Close()); err == nil {
		err = os.Rename(draft.Name(), path)
	}
	if err != nil {
		_ = os.Remove(draft.Name()) // the first error says more
	}
	return err
}

// SyncDir makes the names in a directory durable.
func SyncDir(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
