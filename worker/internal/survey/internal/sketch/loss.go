package sketch

import (
	"io"
	"math"
	"slices"
)

const (
	// fewLines is how much of the unique part may be rewritten as an edit, while most of the file stays.
	fewLines = 10
	// margin makes up for the error of a sample, so that it errs toward a loss.
	margin = 1.1
)

// Loss is what a later version lacks of a sketch.
type Loss struct {
	// Whole and Unique are shares, from 0 to 1. Without a unique part they are the same.
	Whole, Unique float64
	// Lines is about how many of the unique part's Of lines are lost. Both are 0 for binary data.
	Lines, Of int64
}

// Most reports whether the later version takes most of what only the sketched one had.
func (l Loss) Most() bool {
	return l.Unique > 0.5 && (l.Whole > 0.5 || l.Lines >= fewLines || l.Of == 0)
}

// Loss compares the sketch with a later version, which it reads up to twice.
func (s *Sketch) Loss(later io.ReadSeeker) (Loss, error) {
	unique := s.Unique
	if unique == nil || len(unique.Sample) == 0 {
		unique = &s.Whole
	}
	sample := slices.Concat(s.Whole.Sample, unique.Sample)
	m := match{present: map[word]bool{}}
	for _, p := range sample {
		for _, w := range p.words() {
			m.present[w] = false
		}
	}
	var words int64
	var sum uint64
	err := scan(later, s.Binary, func(w word) {
		if _, sampled := m.present[w]; sampled {
			m.present[w] = true
		}
		if w != 0 {
			words++
			sum += spread(w)
		}
	})
	if err != nil || s.Whole.Words == 0 {
		return Loss{}, err
	}
	if sum == s.Sum {
		return Loss{Of: unique.Lines}, nil
	}
	// In a file of a few words, such as a version number, their order says nothing.
	if !s.Binary && s.Whole.Words > phraseWords {
		if _, err := later.Seek(0, io.SeekStart); err != nil {
			return Loss{}, err
		}
		if err := m.findPhrases(later, sample); err != nil {
			return Loss{}, err
		}
	}
	fewer := float64(s.Whole.Words - words)
	lost, _ := m.lost(&s.Whole)
	loss := Loss{Whole: max(lost, fewer/float64(s.Whole.Words)), Of: unique.Lines}
	if loss.Unique = loss.Whole; unique != &s.Whole {
		// A word that is gone was renamed only if the file has not shrunk for it.
		lost, changed := m.lost(unique)
		loss.Unique = max(lost, min(changed, fewer/float64(unique.Words)))
	}
	loss.Lines = int64(math.Round(loss.Unique * float64(unique.Lines)))
	return loss, nil
}

// match is what a later version has of a sample.
type match struct {
	// present has each of the sample's words.
	present map[word]bool
	// scattered has what is left of each phrase whose words no longer stand together.
	scattered map[phrase]bool
}

// remainder is a phrase without the words that are gone from the file.
func (m *match) remainder(p phrase) (left phrase, n int) {
	for _, w := range p.words() {
		if m.present[w] {
			left[n] = w
			n++
		}
	}
	return left, n
}

// findPhrases passes over new words, and over one known word within a phrase, such as a new column.
func (m *match) findPhrases(later io.Reader, sample []phrase) error {
	m.scattered = map[phrase]bool{}
	endings := map[word]int{}
	for _, p := range sample {
		if left, n := m.remainder(p); n > 1 && !m.scattered[left] {
			m.scattered[left] = true
			endings[left[n-1]]++
		}
	}
	var window [phraseWords + 1]word
	return scan(later, false, func(w word) {
		if !m.present[w] {
			return
		}
		copy(window[:], window[1:])
		window[phraseWords] = w
		for n := 2; n <= phraseWords && endings[w] > 0; n++ {
			span := window[phraseWords-n:]
			for skip := range n {
				var p phrase
				copy(p[:], span[:skip])
				copy(p[skip:], span[skip+1:])
				if m.scattered[p] {
					delete(m.scattered, p)
					endings[w]--
				}
			}
		}
	})
}

// lost returns the share of a part that is lost, and the share of its phrases that changed at all.
func (m *match) lost(part *Part) (lost, changed float64) {
	uses := map[word]float64{}
	for _, p := range part.Sample {
		for _, w := range p.words() {
			uses[w]++
		}
	}
	for _, p := range part.Sample {
		left, n := m.remainder(p)
		missing := len(p.words()) - n
		if missing > 0 || m.scattered[left] {
			changed++
		}
		if missing > n || m.scattered[left] {
			lost++
			continue
		}
		var gone, all float64
		for _, w := range p.words() {
			if all += 1 / uses[w]; !m.present[w] {
				gone += 1 / uses[w]
			}
		}
		if gone > all/2 {
			gone = all // What is left does not tell it from other phrases.
		}
		lost += gone / all
	}
	if len(part.Sample) == sampleSize {
		lost *= margin
	}
	size := float64(len(part.Sample))
	return min(lost/size, 1), changed / size
}
