package show

import (
	"bytes"
	"io"
	"regexp"
)

const esc = 0x1b

// Screen shows a job's terminal on the user's. The user's answers what it is asked, and the answers are typed into the job,
// so control strings are left out: by those a program reads and writes the clipboard, and in some terminals files.
type Screen struct {
	w io.Writer
	// replay counts the bytes still to come that are old. Their questions have been answered.
	replay int64
	// held is a byte that may open a control string, and inString says that one is open.
	held     byte
	inString bool
	// modes says that the job has set some of the terminal's, and alternate that it is on the second screen.
	modes, alternate bool
}

// NewScreen returns a screen whose first replay bytes have been shown before.
func NewScreen(w io.Writer, replay int64) *Screen { return &Screen{w: w, replay: replay} }

var (
	questions    = regexp.MustCompile("\x1b\\[(?:[>=?]?[0-9;]*(?:[cnt]|\\$p)|>[0-9]*q|\\?u)")
	screenSwitch = regexp.MustCompile("\x1b\\[\\?(?:1049|1047|47)[hl]")
)

func (s *Screen) Write(p []byte) (int, error) {
	old := min(s.replay, int64(len(p)))
	s.replay -= old
	out := s.withoutStrings(append(questions.ReplaceAll(p[:old], nil), p[old:]...))
	s.modes = s.modes || bytes.IndexByte(out, esc) >= 0
	for _, found := range screenSwitch.FindAll(out, -1) {
		s.alternate = found[len(found)-1] == 'h'
	}
	_, err := s.w.Write(out)
	return len(p), err
}

func (s *Screen) withoutStrings(p []byte) (out []byte) {
	const bell, cancel, substitute, c1Lead = 0x07, 0x18, 0x1a, 0xc2
	for _, c := range p {
		held := s.held
		if s.held = 0; held == c1Lead && c >= 0x80 && c < 0xa0 {
			held, c = esc, c-0x40 // the same control, in UTF-8
		}
		switch {
		case held == esc && bytes.IndexByte([]byte("]PX^_"), c) >= 0:
			s.inString = true
		case held == esc && c >= ' ' && c < 0x7f:
			if s.inString = false; c != '\\' {
				out = append(out, esc, c)
			}
		case c == esc || c == c1Lead:
			s.held = c
		case s.inString:
			s.inString = c != bell && c != cancel && c != substitute
		case held == c1Lead && c >= 0x80 && c < 0xc0:
			out = append(out, c1Lead, c)
		default: // without an escape before it, through which a terminal could still find a string
			out = append(out, c)
		}
	}
	return out
}

// Close takes back what a program that was left, or killed, has set: the second screen, colours, the cursor, the keys and the mouse.
func (s *Screen) Close() {
	if s.alternate {
		_, _ = io.WriteString(s.w, "\x1b[?1049l")
	}
	if s.modes {
		_, _ = io.WriteString(s.w, "\x1b[0m\x1b(B\x1b[?7h\x1b[?25h\x1b[?1l\x1b>\x1b[?1000;1002;1003;1004;1006;2004l")
	}
}

// DetachKeys describes what Keys looks for.
const DetachKeys = "Ctrl-] d"

// Keys finds the keys that leave a job's terminal. The zero value is ready.
type Keys struct{ prefixed bool }

// Scan returns what is for the job, and whether the user leaves after it. Ctrl-] twice is one for the job.
func (k *Keys) Scan(typed []byte) (out []byte, detach bool) {
	const prefix = 0x1d
	for _, c := range typed {
		prefixed := k.prefixed
		switch k.prefixed = !prefixed && c == prefix; {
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
