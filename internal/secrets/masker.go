package secrets

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"iter"
	"net/url"
	"slices"
	"sort"
	"strconv"
	"strings"

	"github.com/airlock/airlock/internal/text"
)

const (
	// anchorSize bytes of a needle are indexed at every anchorStep, so that any fragment holds one anchor.
	anchorSize, anchorStep = 6, 8
	// minFragment is how much of a random value gives it away.
	minFragment = 16
	// maxPiece cuts a long value into needles, and maxReach is more than one of them covers of a text.
	maxPiece, maxReach = 256, 2 << 10
	filterBits         = 18
	// telling is how many of a value's first bytes are too many to show.
	telling = 4
)

// needle is one spelling of a value.
type needle struct {
	// flat is the spelling without white space.
	flat string
	// exact is the spelling where white space must match too. Without it, the needle is found however it is wrapped.
	exact string
	// shown counts the leading bytes of flat that only give the context.
	shown              int
	fragments, encoded bool
}

type anchor struct{ needle, at int32 }

// Masker hides known values, as they are and in their common encodings, under asterisks of the same length.
// It is safe for concurrent use. A nil Masker hides nothing.
type Masker struct {
	needles []needle // sorted by flat
	anchors map[uint64][]anchor
	filter  [1 << filterBits / 64]uint64
}

// NewMasker returns nil if there are no values.
func NewMasker(values []Value) *Masker {
	if len(values) == 0 {
		return nil
	}
	m, seen := &Masker{anchors: map[uint64][]anchor{}}, map[needle]bool{}
	for _, value := range values {
		for _, n := range needlesOf(value) {
			if len(n.flat) >= anchorSize && !seen[n] {
				seen[n], m.needles = true, append(m.needles, n)
			}
		}
	}
	slices.SortFunc(m.needles, func(a, b needle) int { return strings.Compare(a.flat, b.flat) })
	for i, n := range m.needles {
		for at, last := 0, len(n.flat)-anchorSize; at < last+anchorStep; at += anchorStep {
			var key uint64
			for _, c := range []byte(n.flat[min(at, last):][:anchorSize]) {
				key = key<<8 | uint64(c)
			}
			m.anchors[key] = append(m.anchors[key], anchor{int32(i), int32(min(at, last))})
			m.filter[slot(key)/64] |= 1 << (slot(key) % 64)
		}
	}
	return m
}

func slot(key uint64) uint64 { return key * 0x9e3779b97f4a7c15 >> (64 - filterBits) }

func needlesOf(v Value) (needles []needle) {
	if v.After != "" {
		return []needle{{flat: squeeze(v.After + v.Text), exact: v.After + v.Text, shown: len(squeeze(v.After))}}
	}
	for at := 0; at < len(v.Text); at += maxPiece {
		piece := v.Text[max(min(at, len(v.Text)-maxPiece), 0):min(at+maxPiece, len(v.Text))]
		loose := random(piece)
		for _, spelling := range escapes(piece) {
			n := needle{flat: squeeze(spelling), fragments: loose && !v.Whole}
			if !loose {
				n.exact = asShown([]byte(spelling))
			}
			needles = append(needles, n)
		}
		for _, spelling := range encodings(piece) {
			needles = append(needles, needle{flat: spelling, fragments: true, encoded: true})
		}
	}
	return needles
}

var (
	shellEscape = strings.NewReplacer(`\`, `\\`, `"`, `\"`, `$`, `\$`, "`", "\\`")
	// shellSpecial is what printf %q puts a backslash before.
	shellSpecial = text.Pattern("[ !\"$&'()*,;<>?[\\\\\\]^`{|}]")
	uriEscape    = strings.NewReplacer("%21", "!", "%27", "'", "%28", "(", "%29", ")", "%2A", "*")
)

// escapes spells text as it is, and as URLs, JSON and shells have it.
func escapes(text string) []string {
	inJSON, _ := json.Marshal(text) // a string cannot fail
	quoted, query := strconv.Quote(text), url.QueryEscape(text)
	percent := strings.ReplaceAll(query, "+", "%20")
	return []string{
		text, query, percent, strings.ReplaceAll(percent, "%2F", "/"), uriEscape.Replace(percent), url.PathEscape(text),
		string(inJSON[1 : len(inJSON)-1]), quoted[1 : len(quoted)-1], strings.ReplaceAll(text, "/", `\/`),
		shellEscape.Replace(text), strings.ReplaceAll(text, "'", `'\''`), shellSpecial().ReplaceAllString(text, `\$0`),
	}
}

// encodings spells text in hexadecimal, and in base64 at each of the three places where it may start.
func encodings(text string) []string {
	inHex := hex.EncodeToString([]byte(text))
	spellings := []string{inHex, strings.ToUpper(inHex)}
	for shift := range 3 {
		shifted := append(make([]byte, shift), text...)
		// The characters at the ends also depend on the neighbours.
		from, to := (shift*8+5)/6, len(shifted)*8/6
		for _, encoding := range []*base64.Encoding{base64.RawStdEncoding, base64.RawURLEncoding} {
			spellings = append(spellings, encoding.EncodeToString(shifted)[from:to])
		}
	}
	return spellings
}

// isGap reports what wrapping, a dump or UTF-16 puts between the bytes of a value.
func isGap(c byte) bool { return c <= ' ' && (c == 0 || is(c, space)) }

// sequence returns the length of the control sequence that b starts with, or is the start of. By those, programs
// in a terminal colour a value's parts and wrap it.
func sequence(b []byte) int {
	if b[0] != 0x1b || len(b) > 1 && b[1] != '[' {
		return 0
	}
	for n := 2; n < len(b); n++ {
		if b[n] >= '@' && b[n] <= '~' {
			return n + 1
		} else if b[n] < ' ' || b[n] > '~' || n > 64 {
			return 0
		}
	}
	return len(b)
}

// visible yields the bytes of b that are not in a control sequence, each with its place.
func visible(b []byte) iter.Seq2[int, byte] {
	return func(yield func(int, byte) bool) {
		for i := 0; i < len(b); i++ {
			if b[i] == 0x1b {
				if n := sequence(b[i:]); n > 0 {
					i += n - 1
					continue
				}
			}
			if !yield(i, b[i]) {
				return
			}
		}
	}
}

func squeeze(text string) string {
	flat, _ := flatten([]byte(text))
	return string(flat)
}

// flatten returns b without its gaps, and where in b each of those bytes is.
func flatten(b []byte) (flat []byte, places []int32) {
	flat, places = make([]byte, 0, len(b)), make([]int32, 0, len(b))
	for i, c := range visible(b) {
		if !isGap(c) {
			flat, places = append(flat, c), append(places, int32(i))
		}
	}
	return flat, places
}

// asShown leaves out NULs and control sequences.
func asShown(b []byte) string {
	var shown strings.Builder
	for _, c := range visible(b) {
		if c != 0 {
			shown.WriteByte(c)
		}
	}
	return shown.String()
}

// mayHold is the quick look that rules out nearly all text, without allocating.
func (m *Masker) mayHold(b []byte) bool {
	var key uint64
	for _, c := range visible(b) {
		if !isGap(c) {
			if key = (key<<8 | uint64(c)) & (1<<(8*anchorSize) - 1); m.anchored(key) != nil {
				return true
			}
		}
	}
	return false
}

func (m *Masker) anchored(key uint64) []anchor {
	if at := slot(key); m.filter[at/64]&(1<<(at%64)) == 0 {
		return nil
	}
	return m.anchors[key]
}

// find lists where the values are in b. The spans may overlap.
func (m *Masker) find(b []byte) (found []span) {
	if m == nil || !m.mayHold(b) {
		return nil
	}
	flat, places := flatten(b)
	var key uint64
	covered := 0
	for i, c := range flat {
		// A needle that reaches past the last one found has an anchor that does.
		if key = (key<<8 | uint64(c)) & (1<<(8*anchorSize) - 1); i < covered {
			continue
		}
		for _, a := range m.anchored(key) {
			n := &m.needles[a.needle]
			origin := i + 1 - anchorSize - int(a.at)
			start, end := i+1-anchorSize, i+1
			for start > max(origin, 0) && flat[start-1] == n.flat[start-1-origin] {
				start--
			}
			for end < min(origin+len(n.flat), len(flat)) && flat[end] == n.flat[end-origin] {
				end++
			}
			if end-start < len(n.flat) && (!n.fragments || end-start < minFragment) {
				continue
			}
			if n.exact == "" || asShown(b[places[start]:places[end-1]+1]) == strings.TrimSpace(n.exact) {
				found, covered = append(found, span{int(places[min(start+n.shown, end-1)]), int(places[end-1]) + 1}), max(covered, end)
			}
		}
	}
	return found
}

// Mask overwrites the values in b, in place, and reports whether there were any. Line breaks stay.
// To mask a page, pass it with Context bytes on each side.
func (m *Masker) Mask(b []byte) bool {
	found := m.find(b)
	overwrite(b, found)
	return len(found) > 0
}

// Text returns s with the values masked.
func (m *Masker) Text(s string) string {
	if b := []byte(s); m.Mask(b) {
		return strings.ToValidUTF8(string(b), "*") // a fragment may end within a character
	}
	return s
}

// Overwritten reports whether an edit took a value out of a file and put asterisks in, as writing masked text back does.
func (m *Masker) Overwritten(before, after []byte) bool {
	stars := func(b []byte) int { return bytes.Count(b, []byte("***")) }
	return stars(after) > stars(before) && slices.ContainsFunc(m.find(before), func(s span) bool {
		secret := before[s.start:s.end]
		return bytes.Count(after, secret) < bytes.Count(before, secret)
	})
}

// unfinished returns how many bytes at the end of b may be the start of a value.
func (m *Masker) unfinished(b []byte) int {
	if m == nil {
		return 0
	}
	b = b[max(len(b)-maxReach, 0):]
	flat, places := flatten(b)
	text := string(flat)
	for start := range len(text) {
		tail, from := text[start:], int(places[start])
		first := sort.Search(len(m.needles), func(i int) bool { return m.needles[i].flat > tail })
		for _, n := range m.needles[first:] {
			if !strings.HasPrefix(n.flat, tail) {
				break
			}
			if len(tail) > n.shown && n.awaited(b, from, len(tail)) {
				return len(b) - int(places[start+n.shown])
			}
		}
	}
	return 0
}

// awaited reports whether output should wait for the rest of a needle, of which size bytes start at from.
// Nearly any letter starts some needle, so the first few count only at the start of a word that has not ended.
func (n needle) awaited(b []byte, from, size int) bool {
	if n.exact != "" && !strings.HasPrefix(n.exact, asShown(b[from:])) {
		return false
	}
	return size >= telling || !n.encoded && (from == 0 || !is(b[from-1], alnum) || endsInSequence(b[:from])) && (n.exact != "" || !isGap(b[len(b)-1]))
}

func endsInSequence(b []byte) bool {
	at := bytes.LastIndexByte(b, 0x1b)
	return at >= 0 && sequence(b[at:]) == len(b)-at
}

// Stream masks output that comes in pieces. The zero value is ready.
type Stream struct {
	// Masked says that something was hidden.
	Masked bool
	// recent is the end of the input, of which the last held bytes have not been returned.
	recent []byte
	held   int
}

// Next takes more input and returns the masked output that is ready. It holds back only what may be the start of a value.
func (s *Stream) Next(m *Masker, p []byte) []byte {
	if m == nil && s.held == 0 {
		return p
	}
	input := slices.Concat(s.recent, p)
	return s.release(m, input, min(m.unfinished(input), s.held+len(p)))
}

// Settle returns as much of what was held back as gives no value away, so that a prompt or a typed key shows.
func (s *Stream) Settle(m *Masker) []byte {
	return s.release(m, s.recent, min(max(m.unfinished(s.recent)-telling+1, 0), s.held))
}

// Flush returns what was held back.
func (s *Stream) Flush(m *Masker) []byte { return s.release(m, s.recent, 0) }

func (s *Stream) release(m *Masker, input []byte, hold int) []byte {
	from := len(s.recent) - s.held
	s.recent, s.held = slices.Clone(input[max(len(input)-hold-maxReach, 0):]), hold
	s.Masked = m.Mask(input) || s.Masked
	return input[from : len(input)-hold]
}
