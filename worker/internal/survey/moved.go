package survey

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"crypto/sha256"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"

	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/survey/internal/gitread"
	"github.com/airlock/airlock/worker/internal/survey/internal/sketch"
)

// A change set knows a move only if the content stayed the same. One that also edits or compresses the file is found
// here, and costs what the same edit in place would: the new file inherits the baseline.

const (
	// fewPairs is the number of pairs of a deleted and a new file up to which all are compared, and not only those of like names.
	fewPairs = 100
	// maxComparisons and maxComparedBytes bound the search. What it does not reach stays a deletion.
	maxComparisons, maxComparedBytes = 2000, 512 << 20
)

// findMoves pairs deleted files with the new files in which they live on.
func (s *survey) findMoves(weights []weight) {
	var gone, made []*weight
	for i, w := range weights {
		switch {
		case w.Kind != pb.KindFile || w.has(work.MarkGitUnverified):
		case w.Op == pb.OpDeleted && w.OldSize > 0 && !w.has(work.MarkKept):
			gone = append(gone, &weights[i])
		case w.Op == pb.OpCreated && w.Size > 0:
			made = append(made, &weights[i])
		}
	}
	if len(gone) == 0 {
		return
	}
	made = slices.DeleteFunc(made, func(w *weight) bool { return s.globbed(w.to) || strings.Contains(w.to, ".git/") })
	byStem := map[string][]*weight{}
	for _, w := range made {
		byStem[stem(w.to)] = append(byStem[stem(w.to)], w)
	}
	comparisons, compared := 0, int64(0)
	try := func(from *weight, candidates []*weight) {
		for _, to := range candidates {
			if from.has(work.MarkMovedAway) || comparisons >= maxComparisons {
				return
			}
			if to.has(work.MarkMovedHere) {
				continue
			}
			if comparisons++; max(from.OldSize, to.Size) <= maxComparedBytes-compared {
				compared += max(from.OldSize, to.Size)
				s.tryMove(from, to)
			}
		}
	}
	for _, from := range gone[:min(len(gone), maxComparisons)] {
		// The same directory is the likeliest.
		alike := byStem[stem(from.from)]
		if at := slices.IndexFunc(alike[:min(len(alike), maxComparisons)], func(w *weight) bool { return strings.HasPrefix(w.to, from.from) }); at > 0 {
			try(from, alike[at:at+1])
		}
		try(from, alike)
	}
	if len(gone)*len(made) <= fewPairs {
		for _, from := range gone {
			try(from, slices.DeleteFunc(slices.Clone(made), func(w *weight) bool { return stem(w.to) == stem(from.from) }))
		}
	}
	s.result.Losses = slices.DeleteFunc(s.result.Losses, func(l *work.Loss) bool {
		c := s.byPath[text.RawPath(l.Path)]
		return l.Own && c != nil && c.has(work.MarkMovedAway)
	})
}

// stem is a file's name up to its first extension.
func stem(p string) string {
	name := path.Base(p)
	if dot := strings.IndexByte(name[1:], '.'); dot >= 0 {
		return name[:1+dot]
	}
	return name
}

// tryMove marks a pair if the new file has the old one. What cannot be read is no move.
func (s *survey) tryMove(from, to *weight) {
	old, err := s.before.Open(from.from)
	if err != nil {
		return
	}
	defer old.Close()
	current, err := s.after.Open(to.to)
	if err != nil {
		return
	}
	defer current.Close()
	b, packed := from.baseline, unpacksTo(current, old) || unpacksTo(old, current)
	switch {
	case !packed && !s.editedInto(from, to, old, current):
		return
	case b == nil || b.Git != nil || b.Sketch != nil:
	case from.recalled == nil || b.Size == from.OldSize:
		b = &baseline{Size: to.Size}
	case s.sketchBaseline(b, from.from) != nil:
		return
	}
	from.takes, to.baseline = false, b
	from.unmark(work.MarkDiscarded)
	from.mark(work.MarkMovedAway)
	to.mark(work.MarkMovedHere)
}

// editedInto reports whether most of the old file is in the new one, and most of its baseline too.
func (s *survey) editedInto(from, to *weight, old, current gitread.File) bool {
	if w := s.worktreeOf(dirOf(to.to)); from.OldSize >= bulkBytes || w != nil && s.checkedOut(w, to.change) {
		return false // a return to a version that git has is no edit
	}
	made, err := sketch.Of(withoutFreePages(old.Whole()), s.inHead(from.from))
	if err != nil || made.Whole.Words == 0 {
		return false
	}
	if loss, err := made.Loss(withoutFreePages(current.Whole())); err != nil || loss.Most() || loss.Whole > 0.5 {
		return false
	}
	b := from.baseline
	if b == nil || b.Git != nil {
		return true
	}
	if b.Sketch == nil && s.sketchBaseline(b, from.from) != nil {
		return false
	}
	loss, err := b.Sketch.Loss(withoutFreePages(current.Whole()))
	return err == nil && !loss.Most() && lostSecrets(b.Secrets, from.from, current.Whole()) == 0
}

// unpacksTo reports whether a file is exactly another, compressed. It unpacks no more than that one's size.
func unpacksTo(packed, plain gitread.File) bool {
	in := bufio.NewReader(packed.Whole())
	var out io.Reader
	switch magic, _ := in.Peek(4); {
	case bytes.HasPrefix(magic, []byte("\x1f\x8b")):
		r, err := gzip.NewReader(in)
		if err != nil {
			return false
		}
		out = r
	case bytes.HasPrefix(magic, []byte("BZh")):
		out = bzip2.NewReader(in)
	case string(magic) == "\x28\xb5\x2f\xfd":
		r, err := zstd.NewReader(in, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(128<<20))
		if err != nil {
			return false
		}
		defer r.Close()
		out = r
	default:
		return false
	}
	got, want := sha256.New(), sha256.New()
	if n, err := io.Copy(got, io.LimitReader(out, plain.Size()+1)); err != nil || n != plain.Size() {
		return false
	}
	_, err := io.Copy(want, plain.Whole())
	return err == nil && bytes.Equal(got.Sum(nil), want.Sum(nil))
}
