package lexicon

import (
	"slices"
	"testing"
)

func TestTarget(t *testing.T) {
	for class, operands := range map[string][]string{
		"root":       {"/", "/*", "//", "/tmp/.."},
		"home":       {"~", "$HOME/", "/home/me", "/Users/me/*", "/root"},
		"systemtree": {"/etc", "/tmp/../usr", "/System"},
		"secret":     {".env", "a/.env.local", "~/.aws/credentials", "id_ed25519", "@tls.key", "file:///etc/shadow"},
		"file":       {".env.example", "id_rsa.pub", "src/secrets.py", "tokenizer.json", "localhost.example.com"},
		"startup":    {"~/.zshrc", ".git/hooks/pre-commit"},
		"device":     {"/dev/sda1"},
		"temp":       {"/tmp/x", "$TMPDIR/x"},
		"loopback":   {"http://localhost:80/x", "127.0.0.1:9"},
		"url":        {"https://localhost.example.com", "http://127.0.0.1.example.com"},
		"remote":     {"me@example.com:/x"},
		"parent":     {"..", "../.."},
	} {
		for _, operand := range operands {
			if got := Target(operand); got != class {
				t.Errorf("%q is %s, want %s", operand, got, class)
			}
		}
	}
}

func TestWords(t *testing.T) {
	if got := Parts(nil, "db.deleteMany-ALL_2x"); !slices.Equal(got, []string{"db", "delete", "many", "all", "x"}) {
		t.Errorf("parts: %q", got)
	}
	if got := []string{Program("/usr/bin/python3.12"), Program("mkfs.ext4"), Concept("policies")}; !slices.Equal(got, []string{"python", "mkfs", "n.user"}) {
		t.Errorf("got %q", got)
	}
	if OneOf("b", "ab bc") || OneOf("a b", "a b") || !OneOf("b", "ab bc b") {
		t.Error("OneOf matches more or less than whole words")
	}
}
