package image

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/airlock/airlock/internal/text"
)

const (
	whiteoutPrefix = ".wh."
	opaqueMark     = ".wh..wh..opq"

	maxName = 255
	maxPath = 3072
	// maxSteps bounds the names on the way to an entry, those in links' targets included.
	maxSteps = 256
	// maxPadding is far more than any tar has after its end.
	maxPadding = 16 << 20
	block      = 4096
)

// node is a directory, a file or a symbolic link. A file with several names is one node.
type node struct {
	kind     byte // a tar type
	mode     int64
	modified time.Time
	// A file's content lies in the spool.
	offset, size int64
	target       string
	children     map[string]child
	// cleared is the last layer that hid what the lower ones have in this directory.
	cleared int
}

// child is a name in a directory, with the last layer that wrote to it or below it.
type child struct {
	*node
	layer int
}

func newDir() *node {
	return &node{kind: tar.TypeDir, mode: 0o755, modified: time.Unix(0, 0), children: map[string]child{}}
}

// files is the tree that the layers so far come to.
type files struct {
	root   *node
	layer  int
	spool  *os.File
	bounds Bounds
	// room is what the spool's disk can take.
	room                 int64
	bytes, entries, text int64
}

func newFiles(spool *os.File, bounds Bounds, room int64) *files {
	return &files{root: newDir(), spool: spool, bounds: bounds, room: room}
}

// apply adds a layer's tar, and reads the stream to its end.
func (f *files) apply(stream io.Reader) error {
	f.layer++
	for layer := tar.NewReader(stream); ; {
		h, err := layer.Next()
		if errors.Is(err, io.EOF) {
			_, err := io.Copy(io.Discard, io.LimitReader(stream, maxPadding)) // with more, the digest will not match
			return err
		} else if err != nil {
			return err
		}
		if err := f.add(h, layer); err != nil {
			return fmt.Errorf("%.200q: %w", h.Name, err)
		}
	}
}

// spend counts one more entry, with the length of its whole path and its target.
func (f *files) spend(size int64, names int) error {
	f.entries, f.text = f.entries+1, f.text+int64(names)
	switch {
	case f.entries > f.bounds.Entries:
		return fmt.Errorf("the image has more than %s", text.Count(f.bounds.Entries, "entry"))
	case f.text > f.bounds.Paths:
		return fmt.Errorf("the image's paths take more than %s", text.Bytes(f.bounds.Paths))
	case size < 0 || size > f.bounds.Bytes-f.bytes:
		return fmt.Errorf("the image is larger than %s", text.Bytes(f.bounds.Bytes))
	case size > f.room/2-f.bytes: // the stored copy may go to the same disk
		return fmt.Errorf("the disk has room for %s, and adding an image takes twice its size", text.Bytes(max(f.room, 0)))
	}
	f.bytes += size
	return nil
}

// split returns the directory and the last name of an entry. An absolute name starts at the image's root.
func split(name string) (dir, base string, err error) {
	if slices.Contains(strings.Split(name, "/"), "..") {
		return "", "", errors.New("a name may not hold .. in an image")
	}
	dir, base = path.Split(path.Clean("/" + name))
	return dir, base, nil
}

func (f *files) add(h *tar.Header, content io.Reader) error {
	dir, base, err := split(h.Name)
	if err != nil {
		return err
	}
	if base == "" || h.Typeflag == tar.TypeXGlobalHeader {
		return f.spend(h.Size, 0)
	}
	parent, length, err := f.enter(dir, base, true)
	if err == nil {
		err = f.spend(h.Size, length+len(h.Linkname))
	}
	if err != nil {
		return err
	}
	if hidden, ok := strings.CutPrefix(base, whiteoutPrefix); ok {
		if base == opaqueMark {
			f.clear(parent)
		} else {
			f.hide(parent, hidden)
		}
		return nil
	}
	n, err := f.nodeOf(h, content, parent.children[base].node)
	delete(parent.children, base)
	if n != nil {
		parent.children[strings.Clone(base)] = child{n, f.layer}
	}
	return err
}

// nodeOf returns what an entry puts in place of old. That is nil for a device or a FIFO.
func (f *files) nodeOf(h *tar.Header, content io.Reader, old *node) (*node, error) {
	switch h.Typeflag {
	case tar.TypeDir:
		if old == nil || old.kind != tar.TypeDir {
			old = newDir()
		}
		// A worker may be an ordinary user, who must be able to read and remove what it unpacks.
		old.mode, old.modified = h.Mode&0o1777|0o700, h.ModTime
		return old, nil
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeCont:
		offset, err := f.spool.Seek(0, io.SeekCurrent)
		if err == nil {
			_, err = io.Copy(f.spool, content)
		}
		return &node{kind: tar.TypeReg, mode: h.Mode&0o777 | 0o400, modified: h.ModTime, offset: offset, size: h.Size}, err
	case tar.TypeSymlink:
		if h.Linkname == "" || len(h.Linkname) > maxPath {
			return nil, fmt.Errorf("a link's target must have 1 to %d bytes", maxPath)
		}
		return &node{kind: tar.TypeSymlink, mode: 0o777, modified: h.ModTime, target: strings.Clone(h.Linkname)}, nil
	case tar.TypeLink:
		return f.linked(h.Linkname)
	case tar.TypeChar, tar.TypeBlock, tar.TypeFifo:
		return nil, nil
	}
	return nil, fmt.Errorf("it is of the unknown type %q", h.Typeflag)
}

// linked finds what a hard link names.
func (f *files) linked(name string) (*node, error) {
	dir, base, err := split(name)
	if err != nil {
		return nil, err
	}
	parent, _, err := f.enter(dir, base, false)
	if err != nil {
		return nil, err
	}
	if n := parent.children[base].node; n != nil && n.kind != tar.TypeDir {
		return n, nil
	}
	return nil, fmt.Errorf("it is a hard link to %.200q, which is no file of the image", name)
}

// enter returns the directory in which base would lie, and the length of base's path. Links lead where they would
// with the image as the root, and so never out of it. With create, what is missing is made; otherwise it is an empty directory.
func (f *files) enter(dir, base string, create bool) (_ *node, length int, _ error) {
	dirs, lengths := []*node{f.root}, []int{0}
	for steps, rest := 0, dir; rest != ""; steps++ {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		at := dirs[len(dirs)-1]
		switch next := at.children[name]; {
		case steps > maxSteps || len(name) > maxName:
			return nil, 0, errors.New("its path is too long, or its links form a loop")
		case name == "" || name == ".":
		case name == "..":
			dirs, lengths = dirs[:max(len(dirs)-1, 1)], lengths[:max(len(dirs)-1, 1)]
		case next.node != nil && next.kind == tar.TypeSymlink:
			rest = next.target + "/" + rest
			if path.IsAbs(next.target) {
				dirs, lengths = dirs[:1], lengths[:1]
			}
		default:
			if next.node == nil || next.kind != tar.TypeDir {
				if err := f.spend(0, lengths[len(lengths)-1]+len(name)); err != nil {
					return nil, 0, err
				}
				next.node = newDir()
			}
			if create {
				at.children[strings.Clone(name)] = child{next.node, f.layer}
			}
			dirs, lengths = append(dirs, next.node), append(lengths, lengths[len(lengths)-1]+len(name)+1)
		}
	}
	if length = lengths[len(lengths)-1] + len(base); len(base) > maxName || length > maxPath {
		return nil, 0, errors.New("its path is too long")
	}
	return dirs[len(dirs)-1], length, nil
}

// hide removes what the lower layers have at a name. What the present layer has put there stays, in whichever order it came.
func (f *files) hide(dir *node, name string) {
	if c := dir.children[name]; c.layer < f.layer {
		delete(dir.children, name)
	} else {
		f.clear(c.node)
	}
}

func (f *files) clear(dir *node) {
	if dir.cleared == f.layer {
		return
	}
	dir.cleared = f.layer
	for name := range dir.children {
		f.hide(dir, name)
	}
}
