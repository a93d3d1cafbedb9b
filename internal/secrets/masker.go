package secrets

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"iter"
	"net/url"
	"slices"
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
	// exact is the spelling where blanks must match too. Line breaks never need to.
	exact string
	// shown counts the leading bytes of flat that only give the context.
	shown              int
	fragments, encoded bool
}

type anchor struct{ needle, at int32 }

// Masker hides known values, as they are, in their common encodings and in dumps, under asterisks of the same length.
// It is safe for concurrent use. A nil Masker hides nothing.
type Masker struct{ tables []*table }

// table finds the needles of some values.
type table struct {
	needles []needle // sorted by flat
	longest int
	anchors map[uint64][]anchor
	filter  [1 << filterBits / 64]uint64
}

// NewMasker returns nil if there are no values.
func NewMasker(values []Value) *Masker {
	if len(values) == 0 {
		return nil
	}
	t, seen := &table{anchors: map[uint64][]anchor{}}, map[needle]bool{}
	for _, value := range values {
		for _, n := range needlesOf(value) {
			if len(n.flat) >= anchorSize && !seen[n] {
				seen[n], t.needles = true, append(t.needles, n)
			}
		}
	}
	slices.SortFunc(t.needles, func(a, b needle) int { return strings.Compare(a.flat, b.flat) })
	for i, n := range t.needles {
		t.longest = max(t.longest, len(n.flat))
		for at, last := 0, len(n.flat)-anchorSize; at < last+anchorStep; at += anchorStep {
			key := anchorKey(n.flat[min(at, last):])
			t.anchors[key] = append(t.anchors[key], anchor{int32(i), int32(min(at, last))})
			t.filter[slot(key)/64] |= 1 << (slot(key) % 64)
		}
	}
	return &Masker{[]*table{t}}
}

// With returns a masker that hides what both do. It costs next to nothing, but the text is searched once for each.
func (m *Masker) With(other *Masker) *Masker {
	if m == nil || other == nil {
		return cmp.Or(m, other)
	}
	return &Masker{slices.Concat(m.tables, other.tables)}
}

func anchorKey(text string) (key uint64) {
	for i := range anchorSize {
		key = key<<8 | uint64(text[i])
	}
	return key
}

func slot(key uint64) uint64 { return key * 0x9e3779b97f4a7c15 >> (64 - filterBits) }

func needlesOf(v Value) (needles []needle) {
	if v.After != "" {
		both := v.After + v.Text
		for _, spelling := range encodings(both) {
			needles = append(needles, needle{flat: spelling, shown: len(spelling) * len(v.After) / len(both), encoded: true})
		}
		return append(needles, needle{flat: squeeze(both), exact: both, shown: len(squeeze(v.After))})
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
	return slices.ContainsFunc(m.tables, func(t *table) bool { return t.mayHold(b) })
}

func (t *table) mayHold(b []byte) bool {
	var key uint64
	for _, c := range visible(b) {
		if !isGap(c) {
			if key = (key<<8 | uint64(c)) & (1<<(8*anchorSize) - 1); t.anchored(key) != nil {
				return true
			}
		}
	}
	return false
}

func (t *table) anchored(key uint64) []anchor {
	if at := slot(key); t.filter[at/64]&(1<<(at%64)) == 0 {
		return nil
	}
	return t.anchors[key]
}

// find lists where the values are in b: as they stand, across the margins of its lines, or in a dump. The spans may overlap.
func (m *Masker) find(b []byte) []span {
	if m == nil {
		return nil
	}
	plain, place := uncoloured(b)
	found := slices.Concat(m.search(plain, nil), m.search(withoutMargins(plain), nil))
	readings, _ := readDumps(plain, false)
	if slices.ContainsFunc(readings, func(r reading) bool { return m.mayHold(r.data) }) {
		readings, _ = readDumps(plain, true)
		for _, r := range readings {
			for _, part := range m.search(r.data, r.rowOf) {
				found = append(found, r.places(plain, part)...)
			}
		}
	}
	for i, s := range found {
		found[i] = span{place(s.start), place(s.end-1) + 1}
	}
	return found
}

// search lists where the values stand in b. rowOf is set if b was read from a dump. There a value may end with any row,
// since head, grep and diff leave rows out.
func (m *Masker) search(b []byte, rowOf func(at int) int) (found []span) {
	if m == nil {
		return nil
	}
	for _, t := range m.tables {
		if t.mayHold(b) {
			found = append(found, t.search(b, rowOf)...)
		}
	}
	return found
}

func (t *table) search(b []byte, rowOf func(at int) int) (found []span) {
	flat, places := flatten(b)
	cut := func(at int) bool {
		return rowOf != nil && (at == 0 || at == len(flat) || rowOf(int(places[at-1])) != rowOf(int(places[at])))
	}
	var key uint64
	covered := 0
	for i, c := range flat {
		// A needle that reaches past the last one found has an anchor that does.
		if key = (key<<8 | uint64(c)) & (1<<(8*anchorSize) - 1); i < covered {
			continue
		}
		for _, a := range t.anchored(key) {
			n := &t.needles[a.needle]
			origin := i + 1 - anchorSize - int(a.at)
			start, end := i+1-anchorSize, i+1
			for start > max(origin, 0) && flat[start-1] == n.flat[start-1-origin] {
				start--
			}
			for end < min(origin+len(n.flat), len(flat)) && flat[end] == n.flat[end-origin] {
				end++
			}
			whole := (start == origin || cut(start)) && (end == origin+len(n.flat) || cut(end))
			if !whole && (!n.fragments || end-start < minFragment) || end <= origin+n.shown {
				continue
			}
			if n.exact == "" || rowOf != nil || startsWrapped(strings.TrimSpace(n.exact), asShown(b[places[start]:places[end-1]+1])) {
				found, covered = append(found, span{int(places[max(start, origin+n.shown)]), int(places[end-1]) + 1}), max(covered, end)
			}
		}
	}
	return found
}

// startsWrapped reports whether exact starts with shown, if a line break may stand anywhere, and for any blanks.
// A number with a digit on each line is a list, as seq prints, and not wrapping.
func startsWrapped(exact, shown string) bool {
	const blanks = " \t\r\n"
	number := numeric([]byte(exact))
	for sinceBreak := 2; shown != ""; sinceBreak++ {
		n := max(len(shown)-len(strings.TrimLeft(shown, blanks)), 1)
		if strings.ContainsAny(shown[:n], "\r\n") {
			if number && sinceBreak == 1 {
				return false
			}
			exact, sinceBreak = strings.TrimLeft(exact, blanks), -1
		} else if rest, ok := strings.CutPrefix(exact, shown[:n]); ok {
			exact = rest
		} else {
			return false
		}
		shown = shown[n:]
	}
	return true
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
	return stars(after) > stars(before) && slices.ContainsFunc(m.search(before, nil), func(s span) bool {
		secret := before[s.start:s.end]
		return bytes.Count(after, secret) < bytes.Count(before, secret)
	})
}
