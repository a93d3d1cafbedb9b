package capture

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/internal/secrets"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Transcript turns live input, which may come a key at a time, into redacted lines for the audit.
// It is a value, so that a piece which could not be recorded leaves no trace. The zero value is ready.
type Transcript struct {
	// text is the end of the input. Its first told bytes have been returned, and only give the context.
	text []byte
	told int
	// hiding is in force now, and answered says that it has run its course in this line.
	hiding   Hiding
	answered bool
}

// Hiding is how much of what is typed next counts as a password.
type Hiding uint8

// A job chooses its prompt and its terminal's modes, and must not find it easy to keep commands out
// of the audit by them. So one sign of a password hides a word, and only both hide a line.
const (
	HideNothing Hiding = iota
	HideWord
	HideLine
)

var passwordPrompt = regexp.MustCompile(`(?i)(pass(word|phrase|code)|secret|token|api.?key|\bpin\b)[^\n]*:( |\x1b\[[0-9;?]*[a-z])*$`)

// HidingFor takes whether a terminal reads a line without showing it, and the ends of the job's output streams.
func HidingFor(unechoed bool, prompts ...[]byte) (h Hiding) {
	if unechoed {
		h++
	}
	if slices.ContainsFunc(prompts, passwordPrompt.Match) {
		h++
	}
	return h
}

// With adds a piece of input.
func (t Transcript) With(piece []byte, h Hiding) Transcript {
	const interrupt, endOfFile = 0x03, 0x04
	if t.answered = t.answered && h != HideNothing; !t.answered || h == HideLine {
		t.hiding = max(t.hiding, h)
	}
	from := len(t.text)
	t.text = slices.Concat(t.text, piece)
	for i, c := range t.text[from:] {
		switch {
		case c == '\r' || c == '\n':
			t.text[from+i], t.hiding, t.answered = '\n', HideNothing, false
		case c == interrupt || c == endOfFile:
			t.hiding, t.answered = HideNothing, false
		case c == ' ' && t.hiding == HideWord:
			t.hiding, t.answered = HideNothing, true
		case t.hiding != HideNothing:
			t.text[from+i] = '*'
		}
	}
	return t
}

// Lines takes out the lines that have ended, or with all set everything, in texts that each fit an event.
func (t Transcript) Lines(all bool, maskers ...*secrets.Masker) (Transcript, []string) {
	// A line of any length must not pile up, but its end may be half a secret.
	end := max(bytes.LastIndexByte(t.text, '\n')+1, len(t.text)-secrets.Context)
	if all {
		end = len(t.text)
	}
	if end <= t.told {
		return t, nil
	}
	masked := slices.Clone(t.text)
	for _, m := range maskers {
		m.Mask(masked)
	}
	rest := strings.ToValidUTF8(strings.TrimSuffix(secrets.RedactPart(masked, t.told, end), "\n"), "\uFFFD")
	var texts []string
	for len(rest) > maxText {
		cut := maxText
		for !utf8.RuneStart(rest[cut]) {
			cut--
		}
		texts, rest = append(texts, rest[:cut]), rest[cut:]
	}
	forget := max(end-secrets.Context, 0)
	t.text, t.told = slices.Clone(t.text[forget:]), end-forget
	return t, append(texts, rest)
}

// Keep takes events that are on record already, for the harm checks.
func (c *Activity) Keep(events ...*pb.Activity) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, a := range events {
		if c.held[class(a)] += proto.Size(a); c.held[class(a)] <= checkBudget {
			c.kept = append(c.kept, a)
		}
	}
}
