package audit

import (
	"strings"
	"testing"
)

func TestACutLeavesNoPartOfASecret(t *testing.T) {
	const cut = "\n[… 9000 bytes left out; the logs have all of it …]\n"
	line := strings.Repeat("FAKE", 16)
	for output, want := range map[string]string{
		"one ghp_FAKE" + cut + "FAKE two": "one " + cut + " two",
		"one\n" + cut + "KE\n" + line + "\n" + line + "\nFAKE==\n-----END RSA PRIVATE KEY-----\ntwo": "one\n" + cut + "\ntwo",
		"one\n" + cut + "\nplain words\nstay":                                                        "one\n" + cut + "\nplain words\nstay",
	} {
		if got := redactOutput(output); got != want {
			t.Errorf("%q became %q", output, got)
		}
	}
}
