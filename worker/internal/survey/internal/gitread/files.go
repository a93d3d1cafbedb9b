// Package gitread reads untrusted git repositories from an fs.FS.
//
// It never runs git and opens only regular files. No size in a repository is
// believed before it is checked against a limit, every object is checked
// against its name, and all reads fail once the deadline has passed. go-git
// applies deltas; its decoders of indexes, packs and settings are not used,
// because they allocate what a file asks for and parse settings unlike git.
package gitread

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"
	"syscall"
	"time"

	"github.com/airlock/airlock/internal/fspath"
)

// ErrTime is the error of every read after the deadline.
var ErrTime = errors.New("the time for reading the repository is spent")

// Files is a tree of files, addressed by absolute path.
type Files struct {
	FS       fs.FS // Rooted at "/".
	Deadline time.Time
}

func name(abs string) string {
	if abs == "/" {
		return "."
	}
	return strings.TrimPrefix(abs, "/")
}

// Late reports whether the deadline has passed.
func (f Files) Late() bool { return time.Now().After(f.Deadline) }

// Lstat returns nil where there is nothing to see.
func (f Files) Lstat(abs string) fs.FileInfo {
	info, err := fs.Lstat(f.FS, name(abs))
	if err != nil {
		return nil
	}
	return info
}

// Exists reports whether anything is at abs.
func (f Files) Exists(abs string) bool { return f.Lstat(abs) != nil }

// ReadLink returns a link's target.
func (f Files) ReadLink(abs string) (string, error) { return fs.ReadLink(f.FS, name(abs)) }

// ReadDir lists a directory. One that does not exist is empty.
func (f Files) ReadDir(abs string) ([]fs.DirEntry, error) {
	if f.Late() {
		return nil, ErrTime
	}
	if info := f.Lstat(abs); info == nil || info.Mode().IsRegular() {
		return nil, nil
	} else if info.Mode()&(fs.ModeDir|fs.ModeSymlink) == 0 {
		return nil, fmt.Errorf("%s is not a directory", abs)
	}
	return fs.ReadDir(f.FS, name(abs))
}

// File is an open regular file. Its reads fail after the deadline, since it may be a terabyte of holes.
type File struct {
	*io.SectionReader
	file fs.File
}

// Close releases the file.
func (f File) Close() { _ = f.file.Close() }

// Whole reads the file from its start.
func (f File) Whole() *io.SectionReader { return io.NewSectionReader(f, 0, f.Size()) }

type timedReader struct {
	io.ReaderAt
	files Files
}

func (t timedReader) ReadAt(p []byte, offset int64) (int, error) {
	if t.files.Late() {
		return 0, ErrTime
	}
	return t.ReaderAt.ReadAt(p, offset)
}

// Open opens only a regular file. A pipe could block for ever.
func (f Files) Open(abs string) (File, error) {
	if f.Late() {
		return File{}, ErrTime
	}
	info, err := fs.Lstat(f.FS, name(abs))
	if err != nil {
		return File{}, err
	}
	if !info.Mode().IsRegular() {
		return File{}, fmt.Errorf("%s is not a regular file", abs)
	}
	file, err := f.FS.Open(name(abs))
	if err != nil {
		return File{}, err
	}
	if random, ok := file.(io.ReaderAt); ok {
		return File{io.NewSectionReader(timedReader{random, f}, 0, info.Size()), file}, nil
	}
	return File{}, errors.Join(fmt.Errorf("%s cannot be read at an offset", abs), file.Close())
}

// Read returns a regular file of at most limit bytes.
func (f Files) Read(abs string, limit int64) ([]byte, error) {
	file, err := f.Open(abs)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if file.Size() > limit {
		return nil, fmt.Errorf("%s is larger than %d bytes", abs, limit)
	}
	data := make([]byte, file.Size())
	_, err = io.ReadFull(file, data)
	return data, err
}

// ReadOptional is Read for a file whose absence means that it is empty.
func (f Files) ReadOptional(abs string, limit int64) ([]byte, error) {
	data, err := f.Read(abs, limit)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil, nil
	}
	return data, err
}

// Pointer reads a file that holds prefix and a path, and makes the path absolute.
func (f Files) Pointer(abs, prefix string) (string, bool) {
	data, err := f.Read(abs, 8<<10)
	target, ok := strings.CutPrefix(strings.TrimRight(string(data), "\r\n"), prefix)
	if err != nil || !ok || target == "" {
		return "", false
	}
	return fspath.Resolve(path.Dir(abs), target), true
}

// IsGitDir applies git's own test, but for the content of HEAD.
func (f Files) IsGitDir(dir string) bool {
	return f.Exists(dir+"/HEAD") && (f.Exists(dir+"/objects") && f.Exists(dir+"/refs") || f.Exists(dir+"/commondir"))
}

// GitDirOf returns the git directory of the working tree at top, and the
// directory that it shares with the repository's other working trees.
func (f Files) GitDirOf(top string) (dir, common string, ok bool) {
	dir = path.Join(top, ".git")
	info := f.Lstat(dir)
	if info == nil {
		return "", "", false
	}
	if info.Mode().IsRegular() {
		if dir, ok = f.Pointer(dir, "gitdir: "); !ok {
			return "", "", false
		}
	}
	if common, ok = f.Pointer(dir+"/commondir", ""); !ok {
		common = dir
	}
	return dir, common, true
}
