package secrets

import "slices"

const (
	// lookahead is more than any shape needs to be recognised.
	lookahead = 4 << 10
	// lookbehind covers the word boundary before a token.
	lookbehind = 24
	bufferSize = 128 << 10
)

// Kinds lists the kinds of credential in b, such as "github_token", sorted.
func Kinds(b []byte) []string { return addKinds(nil, b, 0, len(b)) }

// Scanner is Kinds for a stream: write to it, then call Kinds. How the stream
// is cut into writes does not matter. It holds at most 128 KiB. The zero value
// is ready; it is not safe for concurrent use, so give each stream its own.
type Scanner struct {
	buffer []byte
	from   int // The bytes before this offset have been searched.
	kinds  []string
}

// Write never fails.
func (s *Scanner) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		n := min(len(rest), bufferSize-len(s.buffer))
		s.buffer, rest = append(s.buffer, rest[:n]...), rest[n:]
		if len(s.buffer) == bufferSize {
			s.kinds = addKinds(s.kinds, s.buffer, s.from, bufferSize-lookahead)
			s.buffer = s.buffer[:copy(s.buffer, s.buffer[bufferSize-lookahead-lookbehind:])]
			s.from = lookbehind
		}
	}
	return len(p), nil
}

// Kinds lists the kinds of credential written so far, sorted.
func (s *Scanner) Kinds() []string {
	return addKinds(slices.Clone(s.kinds), s.buffer, s.from, len(s.buffer))
}

func addKinds(kinds []string, b []byte, from, to int) []string {
	eachShape(b, from, to, func(m match) {
		if at, known := slices.BinarySearch(kinds, m.kind); m.sure && !known {
			kinds = slices.Insert(kinds, at, m.kind)
		}
	})
	return kinds
}
