package capture_test

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/secrets"
	"github.com/airlock/airlock/worker/internal/capture"
)

func TestATranscriptIsRedactedHoweverItIsTyped(t *testing.T) {
	const token, keyLine = "ghp_" + "Zx81Kq0Lm2Np4Rs6TuZx81Kq0Lm2Np4Rs6Tu", "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7x9Qm2LpZr4Tn"
	masker := secrets.NewMasker(secrets.Variables(map[string]string{"API_KEY": "q7Zp2Lm9Xc4Vb8Nw1Kd6"}))
	const unechoed = "(no echo) "
	long := strings.Repeat("word ", 4000)
	random := rand.New(rand.NewPCG(1, 1))
	for _, c := range []struct{ prompt, typed, want string }{
		{"$ ", "ls\rrm -rf é\x03", "ls" + "rm -rf é\x03"},
		{"$ ", "gh login " + token + "\r", "gh login [REDACTED]"},
		{"$ ", "TOKEN=\"a\rrm x\r\"", `TOKEN="[REDACTED]` + "rm x" + `"`},
		{"$ ", "echo q7Zp2Lm9Xc4Vb8Nw1Kd6\n", "echo ********************"},
		{"$ ", "-----BEGIN " + "PRIVATE KEY-----\n" + keyLine + "\n", "-----BEGIN " + "PRIVATE KEY-----[REDACTED]"},
		{"$ ", long + token + " " + long, long + "[REDACTED] " + long},
		{"[sudo] password for me: ", "hunter2\r", "*******"},
		{unechoed, "hun\x15ter2 x\r", capture.Hidden},
		{unechoed + "\x1b[1mEnter PIN:\x1b[0m ", "correct horse\ragain\x03", capture.Hidden + capture.Hidden + "\x03"},
		{"Password: ", "x; rm -rf d\r", "** rm -rf d"},
	} {
		for _, most := range []int{1 + len(c.typed)/100, 1 + len(c.typed)/5, 2 * len(c.typed)} {
			var transcript capture.Transcript
			var got, texts []string
			var stored, kept []byte
			hidden := strings.HasPrefix(c.prompt, unechoed)
			for rest := c.typed; rest != ""; got = append(got, texts...) {
				n := min(len(rest), 1+random.IntN(most))
				transcript, kept = transcript.With([]byte(rest[:n]), hidden, capture.AsksPassword([]byte(c.prompt)))
				transcript, texts = transcript.Lines(n == len(rest), masker)
				rest, stored = rest[n:], append(stored, kept...)
			}
			if !hidden && string(stored) != c.typed || hidden && strings.ReplaceAll(string(stored), "\r", "") != c.want {
				t.Errorf("%.80q in pieces of up to %d is stored as %.200q", c.typed, most, stored)
			}
			all := strings.NewReplacer("\n", "", "[REDACTED][REDACTED]", "[REDACTED]").Replace(strings.Join(got, ""))
			if all != c.want {
				t.Errorf("%.80q in pieces of up to %d: %.200q", c.typed, most, got)
			}
		}
	}
}
