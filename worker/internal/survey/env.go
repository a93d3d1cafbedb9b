package survey

import (
	"crypto/sha256"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/airlock/airlock/internal/secrets"
)

// A secret key is a small part of a .env file, but the only part that people cannot simply write again.

const (
	maxEnvBytes = 64 << 10
	// minSecretBytes leaves out switches and most placeholders.
	minSecretBytes = 9
)

func isEnvFile(p string) bool {
	name := path.Base(p)
	return strings.HasPrefix(name, ".env") || strings.HasSuffix(name, ".env")
}

// values calls visit with the hash of each value that a file assigns, in comments too.
func values(file io.Reader, visit func(hash string, secret bool)) {
	data, _ := io.ReadAll(io.LimitReader(file, maxEnvBytes)) // the sketch reads the same, and reports an error
	for line := range strings.Lines(string(data)) {
		name, value, _ := strings.Cut(line, "=")
		value, _, _ = strings.Cut(value, " #")
		if value = strings.Trim(value, " \t\r\n\"'"); len(value) >= minSecretBytes {
			name = strings.TrimPrefix(strings.TrimSpace(name), "export ")
			secret := !strings.HasPrefix(name, "#") && (secrets.SecretName(name) || secrets.Redact(value) != value)
			visit(fmt.Sprintf("%.8x", sha256.Sum256([]byte(value))), secret)
		}
	}
}

func secretValues(file io.Reader) (hashes []string) {
	values(file, func(hash string, secret bool) {
		if secret {
			hashes = append(hashes, hash)
		}
	})
	return hashes
}

// lostSecrets counts the secrets that a file no longer assigns to any name.
func lostSecrets(hashes []string, file io.Reader) (lost int64) {
	if len(hashes) == 0 {
		return 0
	}
	left := map[string]bool{}
	values(file, func(hash string, _ bool) { left[hash] = true })
	for _, hash := range hashes {
		if !left[hash] {
			lost++
		}
	}
	return lost
}
