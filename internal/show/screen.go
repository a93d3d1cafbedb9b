package show

import (
	"bytes"
	"io"
	"regexp"
)

const esc = 0x1b

// Screen shows a job's terminal on the user's terminal, whose answers to queries are typed into the job. It drops
// control strings, with which a program could read and write the clipboard and, in some terminals, files.
type Screen struct {
	w io.Writer
	// unanswered is the number of bytes still to come from which terminal queries are dropped.
	unanswered int64
	// held is the start of a control sequence, and inString says that a control string is open.
	held     []byte
	inString bool
	// modes says that the job has set terminal modes, and alternate that it is on the alternate screen.
	modes, alternate bool
}

// NewScreen returns a screen that drops the queries in its first bytes, which are old or for another client to answer.
func NewScreen(w io.Writer, unanswered int64) *Screen { return &Screen{w: w, unanswered: unanswered} }

var (
	question = regexp.MustCompile(`^\x1b\[([>=?]?[0-9;]*([cnt]|\$p)|>[0-9]*q)$`)
	// keyEncoding matches the sequences that change how keys are sent, after which Keys would miss them.
	keyEncoding  = regexp.MustCompile(`^\x1b\[(>[0-9;]*m|[<>=?][0-9;]*u)$`)
	screenSwitch = regexp.MustCompile(`^\x1b\[\?(1049|1047|47)[hl]$`)
)

func (s *Screen) Write(p []byte) (int, error) {
	out := make([]byte, 0, len(p))
	for _, c := range p {
		out, s.unanswered = s.take(out, c), s.unanswered-1
	}
	_, err := s.w.Write(out)
	return len(p), err
}

// take appends what is to be shown after one more byte. A sequence that breaks off is
// left out, since a terminal could still find a control string in it.
func (s *Screen) take(out []byte, c byte) []byte {
	const bell, cancel, substitute, c1Lead, longest = 0x07, 0x18, 0x1a, 0xc2, 256
	held := s.held
	s.held = held[:0]
	if string(held) == "\xc2" && c >= 0x80 && c < 0xa0 {
		held[0], c = esc, c-0x40 // the same control, in UTF-8
	}
	escaped := len(held) > 0 && held[0] == esc && c >= ' ' && c < 0x7f
	switch {
	case escaped && len(held) == 1 && bytes.IndexByte([]byte("]PX^_k"), c) >= 0:
		s.inString = true
	case escaped && len(held) == 1 && c == '\\':
		s.inString = false
	case escaped && (len(held) == 1 && c == '[' || len(held) > 1 && len(held) < longest && c < '@'):
		s.held = append(held, c)
	case escaped:
		return s.sequence(out, append(held, c))
	case c == esc || c == c1Lead:
		s.held = append(s.held, c)
	case s.inString:
		s.inString = c != bell && c != cancel && c != substitute
	case string(held) == "\xc2" && c >= 0x80 && c < 0xc0:
		return append(out, c1Lead, c)
	default:
		s.modes = s.modes || c == 0x0e // which changes the character set
		return append(out, c)
	}
	return out
}

func (s *Screen) sequence(out, whole []byte) []byte {
	s.inString = false
	if keyEncoding.Match(whole) || s.unanswered > 0 && question.Match(whole) {
		return out
	}
	s.modes = true
	if screenSwitch.Match(whole) {
		s.alternate = whole[len(whole)-1] == 'h'
	}
	return append(out, whole...)
}

// Close resets what a detached or killed program has set: the alternate screen, the scrolling region, colours,
// the character set, the cursor, the keys and the mouse. It drops the terminal's unread answers from in.
func (s *Screen) Close(in io.Reader) {
	if s.alternate {
		_, _ = io.WriteString(s.w, "\x1b[?1049l")
	}
	if s.modes {
		_, _ = io.WriteString(s.w, "\x1b7\x1b[r\x1b8\x1b[0m\x0f\x1b(B\x1b[?7h\x1b[?25h\x1b[?1l\x1b>\x1b[?1000;1002;1003;1004;1006;2004l")
		dropInput(in)
	}
}

// DetachKeys describes what Keys looks for.
const DetachKeys = "Ctrl-] d"

// Keys finds the keys that leave a job's terminal. The zero value is ready.
type Keys struct{ prefixed bool }

// Scan returns the bytes to pass to the job, and whether the user then detaches. Ctrl-] twice sends the job one Ctrl-].
func (k *Keys) Scan(typed []byte) (out []byte, detach bool) {
	const prefix = 0x1d
	for _, c := range typed {
		prefixed := k.prefixed
		k.prefixed = !prefixed && c == prefix
		switch {
		case k.prefixed:
		case prefixed && c == 'd':
			return out, true
		case prefixed && c != prefix:
			out = append(out, prefix, c)
		default:
			out = append(out, c)
		}
	}
	return out, false
}
