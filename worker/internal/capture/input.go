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
	// password says that the present word answers a prompt for one.
	password bool
}

var passwordPrompt = regexp.MustCompile(`(?i)(pass(word|phrase|code)|secret|token|api.?key)[^\n]*: *$`)

// With adds a piece of input. prompts are the ends of the job's output streams.
func (t Transcript) With(piece []byte, prompts ...[]byte) Transcript {
	if len(t.text) == 0 || t.text[len(t.text)-1] == '\n' {
		t.password = slices.ContainsFunc(prompts, passwordPrompt.Match)
	}
	from := len(t.text)
	t.text = slices.Concat(t.text, piece)
	for i := from; i < len(t.text); i++ {
		// Only one word is hidden, or a job could keep commands out of the audit by its prompt.
		if t.password = t.password && t.text[i] > ' '; t.password {
			t.text[i] = '*'
		}
		if t.text[i] == '\r' { // which is what Enter sends
			t.text[i] = '\n'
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
