//go:build linux

package changeset

import (
	"encoding/binary"
	"fmt"
	"path"
	"strings"

	"github.com/airlock/airlock/internal/fspath"
	airlockv1 "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
)

// State is a path before or after a job.
//
// An Old state with an Ino was seen on the host. One without was seen in a held
// delta, and the host must come to have it before the set can be applied.
type State struct {
	tree.Node
	// Hash is set for every new file, and for an old one that was read.
	Hash string
	// kept says where the set has the content. It is nil if the set does not.
	kept *[]extent
}

func (s *State) extents() []extent {
	if s.kept == nil {
		return nil
	}
	return *s.kept
}

// Record is one path that a job touched, or a directory on the way to one. It is most of a set's memory,
// so what few records have lies behind pointers.
type Record struct {
	// Path is relative to the root.
	Path     string
	Old, New State
	// Quiet marks a path that is no change in itself: a directory that stays, or
	// a file that stays but gains a hard link or lies in an Emptied directory.
	Quiet bool
	// Emptied marks a directory that was removed and made again. All that it had has a record.
	Emptied bool
	// Stale says that the host changed the path while the job ran.
	Stale bool
	// moved marks the record that another is From.
	moved bool
	// Group is the same number, above zero, for new files that are hard links to each other.
	Group uint32
	// From is the Path that the New state was renamed from.
	From string
	// marks are those of the record's deletion and of its other change. A draft has them in shown, where its callers add them.
	marks *[2][]string
	shown [2]*airlockv1.Change
}

func (r *Record) marksOf(side int) []string {
	if r.marks == nil {
		return nil
	}
	return r.marks[side]
}

func (r *Record) setMarks(side int, marks []string) {
	if len(marks) == 0 {
		return
	}
	if r.marks == nil {
		r.marks = new([2][]string)
	}
	r.marks[side] = marks
}

// gone reports whether what was at the path is no longer there, even if something of another kind is.
func (r *Record) gone() bool { return r.Old.Kind != tree.None && r.Old.Kind != r.New.Kind }

// made reports whether something is at the path that was not before.
func (r *Record) made() bool { return r.New.Kind != tree.None && r.Old.Kind != r.New.Kind }

// Lost reports whether the host deleted or renamed the path while the job ran.
func (r *Record) Lost() bool { return r.Stale && r.Old.Kind == tree.None }

// Part is what a set does to one root.
type Part struct {
	// Path is the root as the job knew it, and Real the same free of links.
	Path, Real string
	// Records are in depth-first order, the root first, and each one's parent is among them.
	Records []*Record
}

// Abs returns the absolute form of a record's path.
func (p *Part) Abs(rel string) string { return absolute(p.Path, rel) }

func absolute(root, rel string) string {
	if rel == "." {
		return root
	}
	return strings.TrimSuffix(root, "/") + "/" + rel
}

// relative reverses absolute.
func relative(root, abs string) (string, bool) {
	if !fspath.Within(abs, root) {
		return "", false
	}
	if abs == root {
		return ".", true
	}
	return strings.TrimPrefix(abs[len(root):], "/"), true
}

// comparePaths orders relative paths depth first.
func comparePaths(a, b string) int {
	if a == "." {
		a = ""
	}
	if b == "." {
		b = ""
	}
	for i := range min(len(a), len(b)) {
		switch {
		case a[i] == b[i]:
		case a[i] == '/' || b[i] != '/' && a[i] < b[i]:
			return -1
		default:
			return 1
		}
	}
	return len(a) - len(b)
}

// manifest is all of a set but the content.
type manifest struct {
	name string
	// base is the first root read, changed or not. Diffs name paths from it.
	base      string
	parts     []*Part
	checkouts []Checkout
}

// codec reads or writes a manifest. One description of the fields serves both, so they cannot drift apart.
type codec struct {
	buf             []byte
	reading, failed bool
	version         byte
}

func number[T ~uint8 | ~uint32 | ~uint64 | ~int64 | ~int](c *codec, v *T) {
	if !c.reading {
		c.buf = binary.AppendUvarint(c.buf, uint64(*v))
	} else if n, size := binary.Uvarint(c.buf); size > 0 {
		*v, c.buf = T(n), c.buf[size:]
	} else {
		c.failed, c.buf = true, nil
	}
}

// length codes a count of things that each take at least a byte.
func (c *codec) length(n int) int {
	number(c, &n)
	if c.reading && (n < 0 || n > len(c.buf)) {
		c.failed, c.buf = true, nil
		return 0
	}
	return n
}

func (c *codec) text(s *string) {
	if n := c.length(len(*s)); c.reading {
		*s, c.buf = string(c.buf[:n]), c.buf[n:]
	} else {
		c.buf = append(c.buf, *s...)
	}
}

func (c *codec) flags(flags ...*bool) {
	bits := 0
	for i, flag := range flags {
		if *flag {
			bits |= 1 << i
		}
	}
	number(c, &bits)
	if c.reading {
		for i, flag := range flags {
			*flag = bits&(1<<i) != 0
		}
	}
}

func list[T any](c *codec, items *[]T, each func(*T)) {
	for i, n := 0, c.length(len(*items)); i < n && !c.failed; i++ {
		if c.reading {
			*items = append(*items, *new(T))
		}
		each(&(*items)[i])
	}
}

func (c *codec) manifest(m *manifest) {
	c.text(&m.name)
	c.text(&m.base)
	list(c, &m.parts, func(p **Part) {
		if c.reading {
			*p = new(Part)
		}
		c.text(&(*p).Path)
		c.text(&(*p).Real)
		list(c, &(*p).Records, c.record)
	})
	if c.version == 1 {
		return
	}
	list(c, &m.checkouts, func(checkout *Checkout) {
		c.text(&checkout.Top)
		c.text(&checkout.Branch)
		c.flags(&checkout.Held)
	})
}

func (c *codec) record(p **Record) {
	if c.reading {
		*p = new(Record)
	}
	r := *p
	c.text(&r.Path)
	kept := [2]bool{r.Old.kept != nil, r.New.kept != nil}
	c.flags(&r.Quiet, &r.Emptied, &r.Stale, &r.moved, &kept[0], &kept[1])
	number(c, &r.Group)
	c.text(&r.From)
	for i, s := range []*State{&r.Old, &r.New} {
		marks, extents := r.marksOf(i), s.extents()
		list(c, &marks, c.text)
		if c.reading {
			r.setMarks(i, marks)
		}
		number(c, &s.Kind)
		if s.Kind == tree.None {
			continue
		}
		number(c, &s.Mode)
		number(c, &s.UID)
		number(c, &s.GID)
		number(c, &s.Links)
		number(c, &s.Size)
		number(c, &s.MTime)
		number(c, &s.CTime)
		number(c, &s.Ino)
		c.text(&s.Target)
		c.text(&s.Hash)
		list(c, &extents, func(e *extent) {
			number(c, &e.offset)
			number(c, &e.length)
			number(c, &e.stored)
		})
		if c.reading && kept[i] {
			s.kept = new(extents)
		}
	}
}

// check refuses a part that no draft could have made, so that its users need not.
func (p *Part) check(stored int64) error {
	for _, root := range []string{p.Path, p.Real} {
		if !path.IsAbs(root) || root != path.Clean(root) {
			return fmt.Errorf("the root %q is not a clean absolute path", root)
		}
	}
	if len(p.Records) == 0 || p.Records[0].Path != "." || p.Records[0].New.Kind != tree.Dir || p.Records[0].gone() {
		return fmt.Errorf("the root %q does not stay a directory", p.Path)
	}
	dirs := map[string]*Record{".": p.Records[0]}
	for i, r := range p.Records[1:] {
		parent := dirs[tree.Parent(r.Path)]
		switch {
		case !tree.Valid(r.Path):
			return fmt.Errorf("the path %q leaves its root", r.Path)
		case comparePaths(p.Records[i].Path, r.Path) >= 0:
			return fmt.Errorf("%q is repeated or out of order", r.Path)
		case parent == nil, r.New.Kind != tree.None && parent.New.Kind != tree.Dir, r.Old.Kind != tree.None && parent.Old.Kind != tree.Dir:
			return fmt.Errorf("%q is not in a directory", r.Path)
		case r.New.Kind >= tree.Other, r.Old.Kind > tree.Other, r.New.Kind == tree.File && r.New.kept == nil,
			r.Quiet && r.Old.Kind != r.New.Kind, !r.Old.sound(stored), !r.New.sound(stored):
			return fmt.Errorf("%q has an impossible state", r.Path)
		case r.Old.Kind == tree.Dir || r.New.Kind == tree.Dir:
			dirs[r.Path] = r
		}
	}
	return nil
}

func (s *State) sound(stored int64) bool {
	end := int64(0)
	for _, e := range s.extents() {
		if e.offset < end || e.offset > s.Size || e.length <= 0 || e.length > s.Size-e.offset || e.stored < 0 || e.stored > stored-e.length {
			return false
		}
		end = e.offset + e.length
	}
	return s.Size >= 0 && s.Mode <= 0o7777
}
