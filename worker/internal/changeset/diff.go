//go:build linux

package changeset

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/aymanbagabas/go-udiff"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
)

// side is a path at one end of a diff.
type side struct {
	State
	abs  string
	set  *Set
	part *Part
	rel  string
}

// span is what a chain of sets does to one path.
type span struct {
	old, new side
	// origin is where the new side's content was before the chain, if anywhere.
	origin string
}

// Diff writes sealed sets, oldest first, as one unified diff in git's style. If
// only is not empty, it keeps to that path and what is below it; the path is as
// a Change has it, or relative to the first root. Binary files, those over
// 1 MiB and empty directories get a line each. A set that did not build on the
// ones before it starts a diff of its own.
//
// Names are quoted, but content is written as it is: escape it for a terminal.
func (s *Store) Diff(w io.Writer, only string, names ...string) error {
	base := ""
	return s.combined(names, func(first *Set, spans map[string]*span) error {
		if base == "" {
			if base = first.base; only != "" {
				only = first.rawPath(only)
			}
		}
		return writeSpans(w, spans, base, only)
	})
}

// combined calls use with what each run of sets that build on each other does, while their files are open.
func (s *Store) combined(names []string, use func(first *Set, spans map[string]*span) error) error {
	var first *Set
	spans := map[string]*span{}
	flush := func() error {
		for _, sp := range spans {
			if from := spans[sp.origin]; sp.old.Kind == tree.None && from != nil && from.new.Kind == tree.None && from.old.Kind == sp.new.Kind {
				sp.old, from.old = from.old, side{}
			}
		}
		defer clear(spans)
		return use(first, spans)
	}
	for _, name := range names {
		set, err := s.Load(name)
		if err != nil {
			return err
		}
		defer set.Close()
		if first = cmp.Or(first, set); !continues(spans, set) {
			if err := flush(); err != nil {
				return err
			}
		}
		for _, part := range set.parts {
			combine(spans, set, part)
		}
	}
	if first == nil {
		return nil
	}
	return flush()
}

// continues reports whether a set starts from what the ones before it left. If
// it does not, combining them would hide what the earlier ones write.
func continues(spans map[string]*span, set *Set) bool {
	for _, part := range set.parts {
		for _, r := range part.Records {
			sp := spans[part.Abs(r.Path)]
			if sp == nil || r.Quiet {
				continue
			}
			if !buildsOn(&r.Old, &sp.new.State) {
				return false
			}
		}
	}
	return true
}

// buildsOn reports whether a job found a path as an earlier one left it.
func buildsOn(found, left *State) bool {
	return left.Kind == found.Kind && left.Target == found.Target && (left.Kind != tree.File || left.Size == found.Size && left.MTime == found.MTime)
}

// readingOrder sorts the paths, with those in git's own directories last, so that they do not bury the edits.
func readingOrder(spans map[string]*span) []string {
	var edits, git []string
	for _, abs := range slices.SortedFunc(maps.Keys(spans), comparePaths) {
		if strings.Contains(abs+"/", "/.git/") {
			git = append(git, abs)
		} else {
			edits = append(edits, abs)
		}
	}
	return append(edits, git...)
}

func writeSpans(w io.Writer, spans map[string]*span, base, only string) error {
	parents := map[string]bool{}
	for abs := range spans {
		parents[tree.Parent(abs)] = true
	}
	out := differ{bufio.NewWriter(w), base}
	for _, abs := range readingOrder(spans) {
		old, new := spans[abs].old, spans[abs].new
		if only != "" && !fspath.Within(abs, only) && !fspath.Within(old.abs, only) {
			continue
		}
		pairs := [][2]side{{old, new}}
		if old.Kind != new.Kind {
			pairs = [][2]side{{old, {}}, {{}, new}}
		}
		for _, p := range pairs {
			// A directory that comes, goes or moves shows through what it has.
			if isDir := p[0].Kind == tree.Dir || p[1].Kind == tree.Dir; isDir && parents[abs] && p[0].abs != p[1].abs {
				continue
			}
			if err := out.write(p[0], p[1]); err != nil {
				return err
			}
		}
	}
	return out.Flush()
}

func combine(spans map[string]*span, set *Set, part *Part) {
	origins := map[*Record]string{}
	for _, r := range part.Records {
		if r.From != "" {
			if origins[r] = part.Abs(r.From); spans[origins[r]] != nil {
				origins[r] = spans[origins[r]].origin
			}
		}
	}
	for _, r := range part.Records {
		if r.Quiet {
			continue
		}
		abs := part.Abs(r.Path)
		sp := spans[abs]
		if sp == nil {
			sp = &span{old: side{r.Old, abs, set, part, r.Path}, origin: abs}
			spans[abs] = sp
		}
		if sp.new = (side{r.New, abs, set, part, r.Path}); r.Old.Kind != r.New.Kind {
			sp.origin = origins[r]
		}
	}
}

type differ struct {
	*bufio.Writer
	base string
}

// printf leaves errors to the next write or Flush, as they stick.
func (d differ) printf(format string, args ...any) { _, _ = fmt.Fprintf(d, format, args...) }

var gitKinds = [...]uint32{tree.File: 0o100000, tree.Dir: 0o040000, tree.Symlink: 0o120000, tree.FIFO: 0o010000, tree.Other: 0o140000}

func (s side) gitMode() uint32 {
	if s.Kind == tree.Symlink {
		return gitKinds[s.Kind]
	}
	return gitKinds[s.Kind] | s.Mode
}

func (d differ) write(old, new side) error {
	from, to := old.abs, new.abs
	if old.Kind == tree.None {
		from = to
	} else if new.Kind == tree.None {
		to = from
	}
	same := sameContent(&old.State, &new.State)
	if same && from == to && old.Mode == new.Mode {
		return nil
	}
	a, b := d.name("a/", from), d.name("b/", to)
	d.printf("diff --git %s %s\n", a, b)
	switch {
	case old.Kind == tree.None:
		a = "/dev/null"
		d.printf("new file mode %06o\n", new.gitMode())
	case new.Kind == tree.None:
		b = "/dev/null"
		d.printf("deleted file mode %06o\n", old.gitMode())
	case old.Mode != new.Mode:
		d.printf("old mode %06o\nnew mode %06o\n", old.gitMode(), new.gitMode())
	}
	if from != to {
		d.printf("rename from %s\nrename to %s\n", d.name("", from), d.name("", to))
	}
	if same {
		return nil
	}
	sizes := fmt.Sprintf("%s and %s differ (%s to %s)", a, b, text.Bytes(old.Size), text.Bytes(new.Size))
	if max(old.Size, new.Size) > maxDiffFile {
		d.printf("Large files %s\n", sizes)
		return nil
	}
	before, known, err := old.read()
	if err != nil {
		return err
	}
	after, _, err := new.read()
	switch {
	case err != nil:
	case isBinary(before) || isBinary(after):
		d.printf("Binary files %s\n", sizes)
	case !known:
		// What is written must still be reviewable.
		d.printf("Files %s; the old content is not kept\n", sizes)
		fallthrough
	default:
		_, err = d.WriteString(udiff.Unified(a, b, string(before), string(after)))
	}
	return err
}

// read returns a side's content: from the set, or else from the host if that still has the same file.
func (s side) read() (data []byte, known bool, err error) {
	if s.Kind != tree.File || s.Size == 0 {
		return []byte(s.Target), true, nil
	}
	if s.kept != nil {
		data, err = io.ReadAll(s.content(s.set.file))
		return data, true, err
	}
	host, err := tree.Open(s.part.Real)
	if err != nil {
		return nil, false, err
	}
	defer host.Close()
	if now, err := host.Lstat(s.rel); err == nil && now.Kind == tree.File && now.Ino == s.Ino && now.CTime == s.CTime {
		if data, known = readSmall(host, s.rel, s.Size); known {
			return data, true, nil
		}
	}
	return nil, false, nil
}

// name writes a path as git does, quoted if any of it could mislead.
func (d differ) name(prefix, abs string) string {
	rel, ok := relative(d.base, abs)
	if !ok {
		// Two slashes tell a path outside the first root from one within it.
		rel = abs
	}
	odd := func(r rune) bool { return r == '"' || r == '\\' || r == unicode.ReplacementChar || !unicode.IsPrint(r) }
	if !strings.ContainsFunc(rel, odd) {
		return prefix + rel
	}
	quoted := []byte(`"` + prefix)
	for _, c := range []byte(rel) {
		if c < ' ' || c > '~' || c == '"' || c == '\\' {
			quoted = fmt.Appendf(quoted, `\%03o`, c)
		} else {
			quoted = append(quoted, c)
		}
	}
	return string(quoted) + `"`
}
