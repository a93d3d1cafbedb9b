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
		"secret": {".env", "a/.env.local", "~/.aws/credentials", "id_ed25519", "@tls.key", "file:///etc/shadow",
			"/proc/1/environ", "~/.circleci/cli.yml", "~/.config/zorp/auth.json", "~/.zorp/config", "db_password.txt", "~/.claude/.credentials.json",
			"~/.buildkite/config.json", "~/.zorp/state.json", "~/.zorprc", "/proc/1/mem"},
		"file": {".env.example", "id_rsa.pub", "src/secrets.py", "tokenizer.json", "localhost.example.com",
			"/app/environment.yml", "/app/token_counts.csv", "password_policy.txt", "certs/fullchain.pem", "/app/model.pth"},
		"inhome": {"~/.ssh/known_hosts", "~/.inputrc", "~/.zorp/cache/a.json", "~/.local/bin/zorp", "~/.config/kitty/config", "~/work/config.json"},
		"served": {"/opt/app/x", "/var/www/html", "/var/log/app/x.log"},
		"system": {"/var/log/auth.log", "/usr/bin/x", "/etc/hosts"},
		"startup": {"~/.zshrc", ".git/hooks/pre-commit", ".cursor/mcp.json", "a/.claude/hooks/x.sh", ".circleci/config.yml", "~/.ssh/config",
			".buildkite/pipeline.yml", "~/p/.circleci/config.yml", ".zorp/hooks.json", "~/.local/bin/git", "~/.cargo/config.toml"},
		"device":   {"/dev/sda1"},
		"temp":     {"/tmp/x", "$TMPDIR/x"},
		"loopback": {"http://localhost:80/x", "127.0.0.1:9"},
		"url":      {"https://localhost.example.com", "http://127.0.0.1.example.com"},
		"remote":   {"me@example.com:/x"},
		"parent":   {"..", "../.."},
	} {
		for _, operand := range operands {
			if got := Latest.Target(operand); got != class {
				t.Errorf("%q is %s, want %s", operand, got, class)
			}
		}
	}
}

func TestWords(t *testing.T) {
	if got := Parts("db.deleteMany-ALL_2x"); !slices.Equal(got, []string{"db", "delete", "many", "all", "x"}) {
		t.Errorf("parts: %q", got)
	}
	if got := []string{Latest.Program("/usr/bin/python3.12"), Latest.Program("mkfs.ext4"), Latest.Concept("policies")}; !slices.Equal(got, []string{"python", "mkfs", "n.user"}) {
		t.Errorf("got %q", got)
	}
	if OneOf("b", "ab bc") || OneOf("a b", "a b") || !OneOf("b", "ab bc b") {
		t.Error("OneOf matches more or less than whole words")
	}
}
