package secrets

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"sort"
	"strings"
)

// Stream masks output that comes in pieces. The zero value is ready.
type Stream struct {
	// Masked says that something was hidden.
	Masked bool
	// recent is the end of the input, of which the last held bytes have not been returned.
	recent []byte
	held   int
}

// Next takes more input and returns the masked output that is ready. It holds back what may be the start of a value,
// or of a row of a dump. If it Holds something and no more input comes soon, call Pause.
func (s *Stream) Next(m *Masker, p []byte) []byte {
	if m == nil && s.held == 0 {
		return p
	}
	input := slices.Concat(s.recent, p)
	return s.release(m, input, min(m.unfinished(input, true), s.held+len(p)))
}

// Holds reports whether some input has not been returned.
func (s *Stream) Holds() bool { return s.held > 0 }

// Pause returns what was held back only in case the next write went on with it: a program that wraps or dumps a value does not rest within it.
func (s *Stream) Pause(m *Masker) []byte {
	return s.release(m, s.recent, min(m.unfinished(s.recent, false), s.held))
}

// Settle returns as much of what was held back as gives no value away, so that a prompt or a typed key shows.
func (s *Stream) Settle(m *Masker) []byte {
	return s.release(m, s.recent, min(max(m.unfinished(s.recent, false)-telling+1, 0), s.held))
}

// Flush returns what was held back.
func (s *Stream) Flush(m *Masker) []byte { return s.release(m, s.recent, 0) }

func (s *Stream) release(m *Masker, input []byte, hold int) []byte {
	from := len(s.recent) - s.held
	s.recent, s.held = slices.Clone(input[max(len(input)-hold-maxReach, 0):]), hold
	s.Masked = m.Mask(input) || s.Masked
	return input[from : len(input)-hold]
}

// Copy masks all of in, and reports whether it hid anything. out may overwrite in from its start.
func (m *Masker) Copy(out io.Writer, in io.Reader) (masked bool, err error) {
	var s Stream
	for buffer := make([]byte, 64<<10); ; {
		n, readErr := in.Read(buffer)
		if _, err := out.Write(s.Next(m, buffer[:n])); err != nil {
			return s.Masked, err
		}
		if errors.Is(readErr, io.EOF) {
			_, err := out.Write(s.Flush(m))
			return s.Masked, err
		} else if readErr != nil {
			return s.Masked, readErr
		}
	}
}

// unfinished returns how many bytes at the end of b may be the start of a value. With eager, the slightest doubt counts.
func (m *Masker) unfinished(b []byte, eager bool) int {
	if m == nil {
		return 0
	}
	b = b[max(len(b)-maxReach, 0):]
	from := m.valueStart(b, false, eager)
	plain, place := uncoloured(b)
	at := m.rowStart(plain, eager)
	if bare := withoutMargins(plain); bare != nil {
		at = min(at, m.valueStart(bare, false, eager))
	}
	if at < len(plain) {
		from = min(from, place(at))
	}
	return len(b) - from
}

// rowStart returns where the rows of a dump begin that may have the start of a value, or len(b).
func (m *Masker) rowStart(b []byte, eager bool) int {
	// A write may have ended within a cell, or before the last line shows whether it is a row.
	from, lastLine := len(b), bytes.LastIndexByte(b, '\n')+1
	ends := []int{bytes.LastIndexAny(b, " \n") + 1}
	if ends[0] > lastLine && len(b)-lastLine <= longestMargin {
		ends = append(ends, lastLine)
	}
	for _, end := range ends {
		readings, block := readDumps(b[:end], false)
		for _, r := range readings {
			if len(r.rows) == 0 || r.rows[len(r.rows)-1].line < block {
				continue
			}
			if eager {
				from = min(from, lastLine)
			}
			if at := m.valueStart(r.data, true, eager); at < len(r.data) {
				from = min(from, r.rows[r.rowOf(at)].line)
			}
		}
	}
	return from
}

// valueStart returns where in b a value starts that may go on after it, or len(b). dumped says that b was read from a dump.
func (m *Masker) valueStart(b []byte, dumped, eager bool) int {
	first := len(b)
	for _, t := range m.tables {
		first = min(first, t.valueStart(b, dumped, eager))
	}
	return first
}

func (t *table) valueStart(b []byte, dumped, eager bool) int {
	flat, places := flatten(b)
	text := string(flat)
	for start := max(len(text)-t.longest, 0); start < len(text); start++ {
		tail, from := text[start:], int(places[start])
		if len(tail) >= anchorSize && t.anchored(anchorKey(tail)) == nil {
			continue
		}
		first := sort.Search(len(t.needles), func(i int) bool { return t.needles[i].flat > tail })
		for _, n := range t.needles[first:] {
			if !strings.HasPrefix(n.flat, tail) {
				break
			}
			if len(tail) > n.shown && n.awaited(b, from, len(tail), dumped, eager) {
				return int(places[start+n.shown])
			}
		}
	}
	return len(b)
}

// awaited reports whether output should wait for the rest of a needle, of which size bytes start at from.
// Nearly any letter starts some needle, so the first few count only at the start of a word that has not ended.
func (n needle) awaited(b []byte, from, size int, dumped, eager bool) bool {
	startsWord := !n.encoded && (from == 0 || !is(b[from-1], alnum) || endsInSequence(b[:from]))
	switch shown := asShown(b[from:]); {
	case dumped:
		return size >= telling || eager
	case n.exact == "":
		return size >= telling || startsWord && !isGap(b[len(b)-1])
	case strings.HasPrefix(n.exact, shown):
		return size >= telling || startsWord
	default: // A line that merely ends with a word is not yet a sign of wrapping.
		return size >= telling && startsWrapped(n.exact, shown) && (eager || strings.Contains(strings.TrimSpace(shown), "\n"))
	}
}

func endsInSequence(b []byte) bool {
	at := bytes.LastIndexByte(b, 0x1b)
	return at >= 0 && sequence(b[at:]) == len(b)-at
}
