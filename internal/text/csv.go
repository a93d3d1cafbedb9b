package text

import (
	"strings"
	"unicode/utf8"
)

// Cell makes s safe in a CSV file: what a spreadsheet would take for a formula gets a leading apostrophe.
func Cell(s string) string {
	first, size := utf8.DecodeRuneInString(strings.TrimSpace(s))
	if size > 0 && (strings.ContainsRune("=+-@＝＋－＠", first) || s[0] == '\t' || s[0] == '\r') {
		return "'" + s
	}
	return s
}
