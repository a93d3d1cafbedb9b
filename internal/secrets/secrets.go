// Package secrets finds and hides credentials in text.
//
// It has two standards. Kinds and Scanner report only what is almost surely a
// credential (a known token shape, a private key, a password in a URL), because
// a finding has a cost. Redact, RedactArgs and Mask also hide short tokens and
// the values of secret-named flags, headers and variables.
//
// A Masker needs no shape: it hides the very values that Values has read from
// a secret file, and leaves all other text exact.
//
// Redaction stops at a shell expansion, so `TOKEN=$(command)` still shows a
// reader the command. Everything runs in time linear in its input.
package secrets

import (
	"cmp"
	"slices"
	"strings"
)

// Placeholder is what Redact leaves in place of a secret.
const Placeholder = "[REDACTED]"

// Context is how many bytes on each side of a page Mask needs to see in order
// to recognise a secret that the page's edge cuts.
const Context = 8 << 10

// span is the half-open range of one secret.
type span struct{ start, end int }

// Redact replaces each secret in s with Placeholder.
func Redact(s string) string { return RedactPart([]byte(s), 0, len(s)) }

// RedactPart redacts b[from:to], in which it also knows the secrets that only the rest of b shows.
func RedactPart(b []byte, from, to int) string {
	var out strings.Builder
	for _, secret := range spans(b) {
		if secret.end > from && secret.start < to {
			out.Write(b[from:max(secret.start, from)])
			out.WriteString(Placeholder)
			from = min(secret.end, to)
		}
	}
	out.Write(b[from:to])
	return out.String()
}

// RedactArgs returns a redacted copy of an argument list, in which a flag and
// its value may be two arguments.
func RedactArgs(args []string) []string {
	out := slices.Clone(args)
	var program passwordFlag
	for i, arg := range args {
		previous := ""
		if i > 0 {
			previous = args[i-1]
		}
		name, _, assigns := strings.Cut(arg, "=")
		user, _, hasPassword := strings.Cut(arg, ":")
		switch {
		case arg == "":
		case !strings.HasPrefix(arg, "-") && (secretFlag([]byte(previous)) || program.separate && previous == program.flag):
			out[i] = Placeholder
		case hasPassword && userFlag(previous) && !numeric([]byte(user)) && !strings.Contains(arg, "://"):
			out[i] = user + ":" + Placeholder
		case program.flag != "" && len(arg) > len(program.flag) && strings.HasPrefix(arg, program.flag):
			out[i] = program.flag + Placeholder
		case assigns && run([]byte(name), 0, nameChar) == len(name) && SecretName(name):
			out[i] = name + "=" + Placeholder
		default:
			out[i] = Redact(arg)
		}
		if flag := passwordFlagOf([]byte(arg[strings.LastIndexByte(arg, '/')+1:])); flag.flag != "" {
			program = flag
		}
	}
	return out
}

// Mask overwrites each secret in b with asterisks, in place, and returns b.
// Offsets and line breaks stay as they were. To mask one page of a log, pass
// the page with Context bytes on each side and cut those off afterwards.
func Mask(b []byte) []byte {
	overwrite(b, spans(b))
	return b
}

func overwrite(b []byte, found []span) {
	for _, secret := range found {
		for i, c := range visible(b[secret.start:secret.end]) {
			if c != '\n' && c != '\r' {
				b[secret.start+i] = '*'
			}
		}
	}
}

// spans lists what redaction hides, in order and without overlap.
func spans(b []byte) []span {
	found := namedValues(b)
	eachShape(b, 0, len(b), func(m match) { found = append(found, m.span) })
	slices.SortFunc(found, func(x, y span) int { return cmp.Compare(x.start, y.start) })
	merged := found[:0]
	for _, next := range found {
		if last := len(merged) - 1; last >= 0 && next.start <= merged[last].end {
			merged[last].end = max(merged[last].end, next.end)
		} else {
			merged = append(merged, next)
		}
	}
	return merged
}
