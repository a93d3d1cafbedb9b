package upper

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
)

// maxLinkedBytes bounds the paths that a Reader remembers for hard links.
const maxLinkedBytes = 128 << 20

// Reader reads an untrusted stream. Its memory is bounded whatever the stream
// says; the caller bounds the number of entries and bytes that it accepts.
// The first error sticks.
type Reader struct {
	r   *bufio.Reader
	err error
	// dirs are the directories that lead to the last entry.
	dirs        []openDir
	linked      map[string]struct{}
	linkedBytes int
	// inFile is set until the last File's extents have all been read.
	inFile       bool
	offset, size int64
	buf          []byte
}

type openDir struct{ prefix, lastName string }

// NewReader reads one stream from r. It may read past the stream's end unless
// r is a *bufio.Reader of at least the default size.
func NewReader(r io.Reader) *Reader {
	return &Reader{r: bufio.NewReader(r), linked: map[string]struct{}{}}
}

// Next returns the next entry, passing over any unread content. It returns
// io.EOF only after the end mark: a stream that is cut short is [ErrMalformed].
func (r *Reader) Next() (Entry, error) {
	_ = r.Extents(func(int64, []byte) error { return nil }) // its error sticks
	if r.dirs == nil {
		r.header()
	}
	kind := Kind(r.byte())
	switch {
	case r.err != nil:
	case kind == markFailed:
		r.fail(fmt.Errorf("%w: %q", ErrGuest, r.string(MaxPath)))
	case kind == markEnd && r.dirs != nil:
		r.err = io.EOF
	case kind < Dir || kind > Whiteout:
		r.malformed("an entry of kind %d", kind)
	default:
		if entry := r.entry(kind); r.err == nil {
			return entry, nil
		}
	}
	return Entry{}, r.err
}

// Extents calls visit with the pieces of the last File, and stops at the first error. Pieces
// rise, never overlap and lie within the file's size; what is between them is zeros. The
// data is valid until visit returns.
func (r *Reader) Extents(visit func(offset int64, data []byte) error) error {
	for r.inFile && r.err == nil {
		n := int64(r.number(uint64(min(maxExtent, r.size-r.offset)), "an extent's length"))
		if r.inFile = n > 0; !r.inFile {
			break
		}
		offset := r.offset + int64(r.number(uint64(r.size-r.offset-n), "an extent's offset"))
		data := r.bytes(int(n))
		if r.offset = offset + n; r.err != nil {
			break
		}
		if err := visit(offset, data); err != nil {
			return err
		}
	}
	return r.err
}

// Each calls visit with every entry that is left, and stops at the first error.
func (r *Reader) Each(visit func(Entry) error) error {
	for {
		e, err := r.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := visit(e); err != nil {
			return err
		}
	}
}

func (r *Reader) header() {
	if string(r.bytes(len(magic))) != magic {
		r.malformed("it does not start as an upper directory does")
	}
	if v := r.byte(); v > version {
		r.fail(fmt.Errorf("%w (version %d)", ErrVersion, v))
	} else if v != version {
		r.malformed("version %d", v)
	}
}

func (r *Reader) entry(kind Kind) Entry {
	flags := r.byte()
	depth := int(r.number(uint64(len(r.dirs)), "an entry's depth"))
	name := r.string(maxName)
	e := Entry{Kind: kind, Opaque: flags&flagOpaque != 0, Linked: flags&flagLinked != 0}
	e.Mode = uint32(r.number(0o7777, "a mode"))
	seconds, err := binary.ReadVarint(r.r)
	r.readFailed(err)
	e.ModTime = time.Unix(seconds, int64(r.number(999_999_999, "a time")))
	e.Size = int64(r.number(maxSize, "a file's size"))
	e.Target = r.string(MaxPath)
	if flags&flagMetadata != 0 && kind == File {
		e.Metadata, flags = r.string(MaxMetadata), flags&^flagMetadata
	}
	if r.err != nil {
		return e
	}
	e.Path = r.place(kind, depth, name)

	_, known := r.linked[e.Target]
	switch {
	case flags&^(flagOpaque|flagLinked) != 0, e.Opaque && (kind != Dir || depth == 0), kind != File && (e.Linked || e.Size != 0):
		r.malformed("%q has fields that its kind cannot have", e.Path)
	case (e.Target != "") != (kind == Symlink || kind == Hardlink), strings.Contains(e.Target, "\x00"):
		r.malformed("%q has a bad link target", e.Path)
	case kind == Hardlink && !known:
		r.malformed("%q is a hard link to no earlier file", e.Path)
	case e.Linked:
		r.linked[e.Path] = struct{}{}
		if r.linkedBytes += len(e.Path) + 64; r.linkedBytes > maxLinkedBytes {
			r.malformed("too many hard links")
		}
	}
	r.inFile, r.offset, r.size = kind == File, 0, e.Size
	return e
}

// place works out an entry's path from where the stream stands.
func (r *Reader) place(kind Kind, depth int, name string) string {
	if depth == 0 {
		if r.dirs != nil || kind != Dir || name != "" {
			r.malformed("the root must be one directory, and come first")
		}
		r.dirs = []openDir{{}}
		return "."
	}
	r.dirs = r.dirs[:depth]
	parent := &r.dirs[depth-1]
	path := parent.prefix + name
	switch {
	case name == "" || name == "." || name == ".." || strings.ContainsAny(name, "/\x00"):
		r.malformed("the name %q", name)
	case name <= parent.lastName:
		r.malformed("%q is repeated or out of order", path)
	case len(path) > MaxPath:
		r.malformed("a path is longer than %d bytes", MaxPath)
	}
	parent.lastName = name
	if kind == Dir {
		r.dirs = append(r.dirs, openDir{prefix: path + "/"})
	}
	return path
}

func (r *Reader) byte() byte {
	if b := r.bytes(1); len(b) == 1 {
		return b[0]
	}
	return 0
}

func (r *Reader) number(limit uint64, what string) uint64 {
	if r.err != nil {
		return 0
	}
	n, err := binary.ReadUvarint(r.r)
	r.readFailed(err)
	if n > limit {
		r.malformed("%s is %d, over the limit of %d", what, n, limit)
	}
	if r.err != nil {
		return 0
	}
	return n
}

func (r *Reader) string(limit uint64) string {
	return string(r.bytes(int(r.number(limit, "a name's length"))))
}

func (r *Reader) bytes(n int) []byte {
	if r.err != nil {
		return nil
	}
	if cap(r.buf) < n {
		r.buf = make([]byte, max(n, 256))
	}
	_, err := io.ReadFull(r.r, r.buf[:n])
	r.readFailed(err)
	return r.buf[:n]
}

func (r *Reader) readFailed(err error) {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		r.malformed("it ends early")
	} else if err != nil {
		r.fail(fmt.Errorf("read the upper directory: %w", err))
	}
}

func (r *Reader) malformed(format string, args ...any) {
	r.fail(fmt.Errorf("%w: %s", ErrMalformed, fmt.Sprintf(format, args...)))
}

func (r *Reader) fail(err error) {
	if r.err == nil {
		r.err = err
	}
}
