// Package sketch measures how much of a file's content is left in a later
// version, from a sample whose size does not depend on the file's.
//
// Text is cut into phrases: runs of a few words within a line. A phrase
// survives if its words still stand together anywhere in the later version, so
// reordering and reformatting lose nothing. A word counts for less the more
// phrases have it, so renaming one loses almost nothing. Binary data is cut
// into chunks, each a phrase of one word.
//
// Sketches are stored: the hashing and the cuts are part of the ledger's format.
package sketch

import (
	"bytes"
	"cmp"
	"io"
	"maps"
	"slices"
)

const (
	phraseWords = 5
	sampleSize  = 512
)

// phrase is padded with zeros.
type phrase [phraseWords]word

func (p phrase) rank() uint64 {
	var h uint64
	for _, w := range p {
		h = (h ^ uint64(w)) * 0x9e3779b97f4a7c15
		h ^= h >> 29
	}
	return h
}

// Sketch stands for the content of a file.
type Sketch struct {
	Binary bool `json:"binary,omitempty"`
	// Sum is the same for the same words in any order.
	Sum   uint64 `json:"sum"`
	Whole Part   `json:"whole"`
	// Unique is what another version lacks, if the sketch was made against one.
	Unique *Part `json:"unique,omitempty"`
}

// Part is some of a file's phrases.
type Part struct {
	Words  int64    `json:"words"`
	Lines  int64    `json:"lines"`
	Sample []phrase `json:"sample"`
}

// Of sketches content. If other is not nil, it is a version that is safe elsewhere.
func Of(content io.Reader, other []byte) (*Sketch, error) {
	content, binary := sniff(content)
	s := &Sketch{Binary: binary}
	known := map[uint64]bool{}
	if other != nil {
		_ = phrases(bytes.NewReader(other), binary, func(p phrase, _ int64) { known[p.rank()] = true }) // reading memory cannot fail
	}
	var whole, unique sampler
	err := phrases(content, binary, func(p phrase, line int64) {
		for _, w := range p.words() {
			s.Sum += spread(w)
		}
		whole.add(p, line)
		if other != nil && !known[p.rank()] {
			unique.add(p, line)
		}
	})
	if s.Whole = *whole.finish(); other != nil {
		s.Unique = unique.finish()
	}
	return s, err
}

func spread(w word) uint64 { return phrase{w}.rank() }

// phrases calls visit with each phrase and its line. All of binary data is on line 0.
func phrases(r io.Reader, binary bool, visit func(p phrase, line int64)) error {
	var p phrase
	length, line, limit := 0, int64(1), phraseWords
	if binary {
		line, limit = 0, 1
	}
	return scan(r, binary, func(w word) {
		if w != 0 {
			p[length] = w
			length++
		}
		if length == limit || w == 0 && length > 0 {
			visit(p, line)
			p, length = phrase{}, 0
		}
		if w == 0 {
			line++
		}
	})
}

// sampler keeps the distinct phrases of the lowest rank.
type sampler struct {
	Part
	kept map[phrase]bool
	// cutoff is the rank above which nothing is kept any more, or 0.
	cutoff   uint64
	lastLine int64
}

func (s *sampler) add(p phrase, line int64) {
	if s.Words += int64(len(p.words())); line != s.lastLine {
		s.Lines++
		s.lastLine = line
	}
	if s.cutoff != 0 && p.rank() > s.cutoff {
		return
	}
	if s.kept == nil {
		s.kept = map[phrase]bool{}
	}
	if s.kept[p] = true; len(s.kept) == 2*sampleSize {
		s.cutoff = s.finish().Sample[sampleSize-1].rank()
		maps.DeleteFunc(s.kept, func(p phrase, _ bool) bool { return p.rank() > s.cutoff })
	}
}

func (s *sampler) finish() *Part {
	sorted := slices.SortedFunc(maps.Keys(s.kept), func(a, b phrase) int { return cmp.Compare(a.rank(), b.rank()) })
	s.Sample = sorted[:min(len(sorted), sampleSize)]
	return &s.Part
}

func (p *phrase) words() []word {
	if end := slices.Index(p[:], 0); end >= 0 {
		return p[:end]
	}
	return p[:]
}
