//go:build linux

package changeset

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
)

// FS shows a job's roots at one moment. It is rooted at the host's "/", so
// names are absolute paths without the first slash, in raw bytes. Outside the
// roots there is only the way to them, so a link that leads out is dangling.
// FIFOs and devices are listed but never opened. Files are io.ReaderAt and io.Seeker.
type FS struct {
	draft          *Draft
	after, atStart bool
}

var _ interface {
	fs.StatFS
	fs.ReadDirFS
	fs.ReadLinkFS
} = FS{}

// Before returns the roots as the job found them.
func (d *Draft) Before() FS { return FS{draft: d} }

// AtStart is Before, but for a git index that the host has replaced since [Draft.Watch]: it shows the one from then.
func (d *Draft) AtStart() FS { return FS{draft: d, atStart: true} }

// After returns the roots as the job left them.
func (d *Draft) After() FS { return FS{draft: d, after: true} }

// place is a path of an FS, free of links.
type place struct {
	abs  string
	node tree.Node
	// view is nil on the way to a root.
	view   *view
	rel    string
	before seen
	// record is set where the job's state replaces before.
	record *Record
	// pinned is set where an earlier file replaces before.
	pinned *os.File
}

func (p *place) holds(abs string) bool {
	return p.node.Kind == tree.Dir && abs != p.abs && fspath.Within(abs, p.abs)
}

func (f FS) part(v *view) *Part {
	for _, part := range f.draft.parts {
		if f.after && v != nil && part.Path == v.Path {
			return part
		}
	}
	return &Part{}
}

// enter finds the path abs, given its parent.
func (f FS) enter(parent place, abs string) (p place, err error) {
	p.abs = abs
	views := f.draft.views
	if i := slices.IndexFunc(views, func(v *view) bool { return v.Path == abs }); i >= 0 {
		p.view, p.rel = views[i], "."
		p.before, err = p.view.top()
	} else if parent.view != nil {
		p.view, p.rel = parent.view, tree.Join(parent.rel, path.Base(abs))
		p.before, err = p.view.lookup(parent.before, p.rel)
	} else if slices.ContainsFunc(views, func(v *view) bool { return fspath.Within(v.Path, abs) }) {
		p.before.Node = tree.Node{Kind: tree.Dir, Mode: 0o555}
	}
	p.node = p.before.Node
	if f.atStart && p.node.Kind == tree.File && !p.before.held {
		file := p.view.census.index(p.rel)
		if about, err := file.Stat(); err == nil {
			p.pinned, p.node.Size = file, about.Size()
		}
	}
	if p.record = f.part(p.view).Record(p.rel); p.record != nil {
		p.node = p.record.New.Node
	} else if parent.node.Kind == tree.Dir && parent.record != nil && parent.record.made() {
		p.node = tree.Node{}
	}
	return p, err
}

func (f FS) resolve(name string, follow bool) (place, error) {
	if !tree.Valid(name) {
		return place{}, fs.ErrInvalid
	}
	if errors.Is(f.draft.err, fs.ErrClosed) {
		return place{}, fs.ErrClosed
	}
	// Most names lie beside the last one, so the directories on the way to that are kept.
	abs, way := "/"+name, f.draft.ways[f]
	for len(way) > 0 && !way[len(way)-1].holds(abs) {
		way = way[:len(way)-1]
	}
	if len(way) == 0 {
		top, err := f.enter(place{}, "/")
		if err != nil {
			return place{}, err
		}
		way = append(way, top)
	}
	defer func() { f.draft.ways[f] = way }()
	rest := strings.Split(abs[len(way[len(way)-1].abs):], "/")
	var err error
	for links := 0; err == nil; {
		at := way[len(way)-1]
		if at.node.Kind == tree.None {
			return at, fs.ErrNotExist
		}
		if at.node.Kind == tree.Symlink && (follow || len(rest) > 0) {
			if links++; links > 40 {
				return at, syscall.ELOOP
			}
			if way = way[:len(way)-1]; path.IsAbs(at.node.Target) {
				way = way[:1]
			}
			rest = append(strings.Split(at.node.Target, "/"), rest...)
			continue
		}
		if len(rest) == 0 {
			return at, nil
		}
		switch next := rest[0]; {
		case at.node.Kind != tree.Dir:
			err = fs.ErrNotExist
		case next == "..":
			way = way[:max(len(way)-1, 1)]
		case next != "" && next != ".":
			if at, err = f.enter(at, absolute(at.abs, next)); err == nil {
				way = append(way, at)
			}
		}
		rest = rest[1:]
	}
	return place{}, err
}

// at runs do on the place that name leads to, with the draft locked.
func at[T any](f FS, op, name string, follow bool, do func(place) (T, error)) (result T, err error) {
	f.draft.mu.Lock()
	defer f.draft.mu.Unlock()
	p, err := f.resolve(name, follow)
	if err == nil {
		result, err = do(p)
	}
	if err != nil {
		var none T
		if inner, ok := errors.AsType[*fs.PathError](err); ok {
			err = inner.Err
		}
		return none, &fs.PathError{Op: op, Path: name, Err: err}
	}
	return result, nil
}

// Stat implements fs.StatFS.
func (f FS) Stat(name string) (fs.FileInfo, error) { return f.stat(name, true) }

// Lstat implements fs.ReadLinkFS.
func (f FS) Lstat(name string) (fs.FileInfo, error) { return f.stat(name, false) }

func (f FS) stat(name string, follow bool) (fs.FileInfo, error) {
	return at(f, "stat", name, follow, func(p place) (fs.FileInfo, error) { return info{path.Base(name), p.node}, nil })
}

// ReadLink implements fs.ReadLinkFS.
func (f FS) ReadLink(name string) (string, error) {
	return at(f, "readlink", name, false, func(p place) (string, error) {
		if p.node.Kind != tree.Symlink {
			return "", fs.ErrInvalid
		}
		return p.node.Target, nil
	})
}

// ReadDir implements fs.ReadDirFS.
func (f FS) ReadDir(name string) ([]fs.DirEntry, error) {
	return at(f, "readdir", name, true, f.entries)
}

func (f FS) entries(dir place) (entries []fs.DirEntry, err error) {
	if dir.node.Kind != tree.Dir {
		return nil, syscall.ENOTDIR
	}
	var names []string
	if dir.view != nil {
		if names, err = dir.view.list(dir.before, dir.rel); err != nil {
			return nil, err
		}
	}
	for _, r := range f.part(dir.view).Below(dir.rel) {
		if r.Path != "." && tree.Parent(r.Path) == dir.rel {
			names = append(names, path.Base(r.Path))
		}
	}
	for _, v := range f.draft.views {
		if rel, ok := relative(dir.abs, v.Path); ok && rel != "." {
			first, _, _ := strings.Cut(rel, "/")
			names = append(names, first)
		}
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		p, err := f.enter(dir, absolute(dir.abs, name))
		if err != nil {
			return nil, err
		}
		if p.node.Kind != tree.None {
			entries = append(entries, fs.FileInfoToDirEntry(info{name, p.node}))
		}
	}
	return entries, nil
}

// Open implements fs.FS.
func (f FS) Open(name string) (fs.File, error) {
	return at(f, "open", name, true, func(p place) (fs.File, error) {
		about := info{path.Base(name), p.node}
		switch {
		case p.node.Kind == tree.Dir:
			entries, err := f.entries(p)
			return &openedDir{about, entries}, err
		case p.node.Kind != tree.File:
			return nil, fs.ErrInvalid
		case p.pinned != nil:
			return openedFile{io.NewSectionReader(p.pinned, 0, p.node.Size), io.NopCloser(nil), about}, nil
		case p.record != nil:
			return openedFile{p.record.New.content(lockedPack{f.draft}), io.NopCloser(nil), about}, nil
		}
		file, err := p.view.source(p.before.held).OpenFile(p.rel)
		return openedFile{io.NewSectionReader(file, 0, p.node.Size), file, about}, err
	})
}

type lockedPack struct{ *Draft }

func (l lockedPack) ReadAt(p []byte, offset int64) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.pack.ReadAt(p, offset)
}

type openedFile struct {
	*io.SectionReader
	io.Closer
	about info
}

func (f openedFile) Stat() (fs.FileInfo, error) { return f.about, nil }

type openedDir struct {
	about info
	rest  []fs.DirEntry
}

func (d *openedDir) Stat() (fs.FileInfo, error) { return d.about, nil }
func (d *openedDir) Read([]byte) (int, error)   { return 0, syscall.EISDIR }
func (d *openedDir) Close() error               { return nil }

func (d *openedDir) ReadDir(n int) ([]fs.DirEntry, error) {
	if n > 0 && len(d.rest) == 0 {
		return nil, io.EOF
	}
	if n <= 0 || n > len(d.rest) {
		n = len(d.rest)
	}
	entries := d.rest[:n:n]
	d.rest = d.rest[n:]
	return entries, nil
}

type info struct {
	name string
	node tree.Node
}

var kindModes = [...]fs.FileMode{tree.Dir: fs.ModeDir, tree.Symlink: fs.ModeSymlink, tree.FIFO: fs.ModeNamedPipe, tree.Other: fs.ModeIrregular}

func (i info) Name() string       { return i.name }
func (i info) Size() int64        { return i.node.Size + int64(len(i.node.Target)) }
func (i info) ModTime() time.Time { return time.Unix(0, i.node.MTime) }
func (i info) IsDir() bool        { return i.node.Kind == tree.Dir }
func (i info) Sys() any           { return nil }

func (i info) Mode() fs.FileMode {
	mode := kindModes[i.node.Kind] | fs.FileMode(i.node.Mode&0o777)
	for bit, special := range [...]fs.FileMode{fs.ModeSticky, fs.ModeSetgid, fs.ModeSetuid} {
		if i.node.Mode&(0o1000<<bit) != 0 {
			mode |= special
		}
	}
	return mode
}
