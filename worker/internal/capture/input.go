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
	// marked says that this line has its mark of hidden input.
	marked bool
	// inAnswer says that a word is being hidden, and answered that one was in this line.
	inAnswer, answered bool
}

// Hidden stands, once in each line, for what was typed while a terminal read a line without showing it.
const Hidden = "[hidden input]"

var passwordPrompt = regexp.MustCompile(`(?i)(pass(word|phrase|code)|secret|token|api.?key|\bpin\b)[^\n]*:( |\x1b\[[0-9;?]*[a-z])*$`)

// AsksPassword takes the ends of the job's output streams.
func AsksPassword(prompts ...[]byte) bool { return slices.ContainsFunc(prompts, passwordPrompt.Match) }

// With adds a piece of input, and returns what the event log is to keep of it.
//
// Of an unechoed piece, only the ends of its lines are kept anywhere. A prompt for a password alone, which costs a job
// nothing, keeps one word out of the audit, and nothing out of the event log.
func (t Transcript) With(piece []byte, unechoed, prompted bool) (_ Transcript, kept []byte) {
	const interrupt, endOfFile = 0x03, 0x04
	t.answered = t.answered && prompted
	t.inAnswer = t.inAnswer || prompted && !t.answered
	t.text = slices.Clone(t.text)
	for _, c := range piece {
		told := c
		switch {
		case c == '\r' || c == '\n':
			told = '\n'
			fallthrough
		case c == interrupt || c == endOfFile:
			t.marked, t.inAnswer, t.answered = false, false, false
		case unechoed:
			if !t.marked {
				t.text, kept, t.marked = append(t.text, Hidden...), append(kept, Hidden...), true
			}
			continue
		case c == ' ' && t.inAnswer:
			t.inAnswer, t.answered = false, true
		case t.inAnswer:
			told = '*'
		}
		t.text, kept, t.marked = append(t.text, told), append(kept, c), false
	}
	return t, kept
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
