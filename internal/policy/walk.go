package policy

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// ExpandHome replaces a leading ~ with home. It leaves .. alone, since only
// the file system knows what that means after a link.
func ExpandHome(home, path string) string {
	if path == "~" || strings.HasPrefix(path, "~/") {
		return home + path[1:]
	}
	return path
}

// place is where a path leads on the host.
type place struct {
	given, real string
	exists, dir bool
	// links are those followed on the way.
	links []Link
}

// walker resolves paths as the kernel does, except that the end of a path may
// be missing, and it says which links it followed. It remembers each component,
// so it must not outlive one decision.
type walker map[string]component

type component struct {
	mode   fs.FileMode
	target string
	err    error
}

func (w walker) lstat(path string) component {
	c, ok := w[path]
	if !ok {
		var info fs.FileInfo
		if info, c.err = os.Lstat(path); c.err == nil {
			c.mode = info.Mode()
			if c.mode&fs.ModeSymlink != 0 {
				c.target, c.err = os.Readlink(path)
			}
		}
		w[path] = c
	}
	return c
}

// maxLinks is Linux's limit for one path.
const maxLinks = 40

// walk resolves an absolute path. After an error, real is as far as it got, and
// dir says that this is a directory that could not be searched.
func (w walker) walk(path string) (place, error) {
	p := place{given: path, real: "/", exists: true, dir: true}
	followed := 0
	err := w.descend(&p, path, &followed)
	p.exists = p.exists && err == nil
	return p, err
}

func (w walker) descend(p *place, path string, followed *int) error {
	for name := range strings.SplitSeq(path, "/") {
		switch {
		case name == "" || name == ".":
			continue
		case name == ".." && !p.dir:
			return syscall.ENOENT
		case name == "..":
			p.real = filepath.Dir(p.real)
			continue
		}
		parent := p.real
		p.real = strings.TrimSuffix(parent, "/") + "/" + name
		if !p.exists {
			continue
		} else if !p.dir {
			return syscall.ENOTDIR
		}
		switch c := w.lstat(p.real); {
		case errors.Is(c.err, fs.ErrNotExist):
			p.exists, p.dir = false, false
		case errors.Is(c.err, fs.ErrPermission):
			p.real = parent
			return c.err
		case c.err != nil:
			p.dir = false
			return errors.Unwrap(c.err)
		case c.mode&fs.ModeSymlink != 0:
			*followed++
			if *followed > maxLinks {
				p.dir = false
				return syscall.ELOOP
			}
			link := p.real
			p.real = parent
			if filepath.IsAbs(c.target) {
				p.real = "/"
			}
			if err := w.descend(p, c.target, followed); err != nil {
				return err
			}
			p.links = append(p.links, Link{Path: link, Target: p.real})
		default:
			p.dir = c.mode.IsDir()
		}
	}
	return nil
}

// readSmall reads the start of a regular file that a job may have made: it
// follows no final link and does not wait on a pipe.
func readSmall(path string, limit int64) ([]byte, bool) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, false
	}
	defer func() { _ = file.Close() }()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, false
	}
	data, err := io.ReadAll(io.LimitReader(file, limit))
	return data, err == nil
}
