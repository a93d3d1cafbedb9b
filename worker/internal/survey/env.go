package survey

import (
	"crypto/sha256"
	"fmt"
	"io"
	"strings"

	"github.com/airlock/airlock/internal/secrets"
	"github.com/airlock/airlock/internal/text"
)

// A secret key is a small part of a file such as .env, but the only part that people cannot simply write again.

// minSecretBytes leaves out switches and most placeholders.
const minSecretBytes = 9

var commentLine = text.Pattern(`(?m)^[ \t]*#.*`)

func envText(file io.Reader) []byte {
	data, _ := io.ReadAll(io.LimitReader(file, secrets.MaxFile)) // the sketch reads the same, and reports an error
	return data
}

func hashOfValue(value string) string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(value))) }

// secretValues hashes the secrets that a secret file has in use.
func secretValues(name string, file io.Reader) (hashes []string) {
	for _, v := range secrets.Values(name, commentLine().ReplaceAll(envText(file), nil)) {
		if v.After == "" && len(v.Text) >= minSecretBytes {
			hashes = append(hashes, hashOfValue(v.Text))
		}
	}
	return hashes
}

// lostSecrets counts the secrets that a file no longer has, under any name or in a comment.
func lostSecrets(hashes []string, name string, file io.Reader) (lost int64) {
	if len(hashes) == 0 {
		return 0
	}
	data, left := envText(file), map[string]bool{}
	for _, v := range secrets.Values(name, data) {
		left[hashOfValue(v.Text)] = true
	}
	for _, word := range strings.FieldsFunc(string(data), func(r rune) bool { return strings.ContainsRune("=:, \t\r\n\"'", r) }) {
		left[hashOfValue(word)] = true
	}
	for _, hash := range hashes {
		if !left[hash] {
			lost++
		}
	}
	return lost
}
