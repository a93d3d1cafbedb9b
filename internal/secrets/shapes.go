package secrets

import (
	"bytes"
	"strings"
)

// match is a secret that its own bytes give away. Only a sure one is a finding.
type match struct {
	span
	kind string
	sure bool
}

// shape is a kind of secret that starts with one of some literals, each of at
// least three bytes.
type shape struct {
	kind     string
	prefixes []string
	// A token's body has bytes of class body: loose of them to be redacted,
	// strict to be a finding.
	body          class
	loose, strict int
	// parse replaces the above for what is not a plain token.
	parse func(b []byte, at, after int) (s span, sure bool)
}

var shapes = [...]shape{
	{kind: "aws_access_key", prefixes: []string{"AKIA", "ASIA"}, parse: awsKey},
	{kind: "github_token", prefixes: []string{"ghp_", "gho_", "ghu_", "ghs_", "ghr_"}, body: alnum, loose: 8, strict: 36},
	{kind: "github_token", prefixes: []string{"github_pat_"}, body: tokenChar, loose: 8, strict: 50},
	{kind: "gitlab_token", prefixes: []string{"glpat-", "glrt-", "gldt-"}, body: tokenChar, loose: 8, strict: 20},
	{kind: "slack_token", prefixes: []string{"xoxb-", "xoxp-", "xoxa-", "xoxs-", "xapp-"}, body: tokenChar, loose: 8, strict: 24},
	{kind: "slack_webhook", prefixes: []string{"hooks.slack.com/services/"}, body: base64Char, loose: 8, strict: 40},
	{kind: "stripe_key", prefixes: []string{"sk_live_", "rk_live_", "sk_test_", "rk_test_", "whsec_"}, body: alnum, loose: 4, strict: 20},
	{kind: "anthropic_key", prefixes: []string{"sk-ant-"}, body: tokenChar, loose: 8, strict: 40},
	{kind: "openai_key", prefixes: []string{"sk-proj-", "sk-svcacct-", "sk-admin-"}, body: tokenChar, loose: 8, strict: 40},
	{kind: "openai_key", prefixes: []string{"sk-"}, body: alnum, loose: 16, strict: 32},
	{kind: "google_api_key", prefixes: []string{"AIza"}, body: tokenChar, loose: 20, strict: 35},
	{kind: "google_oauth_token", prefixes: []string{"ya29.", "GOCSPX-"}, body: nameChar, loose: 12, strict: 28},
	{kind: "npm_token", prefixes: []string{"npm_"}, body: alnum, loose: 24, strict: 36},
	{kind: "pypi_token", prefixes: []string{"pypi-AgE"}, body: tokenChar, loose: 8, strict: 50},
	{kind: "huggingface_token", prefixes: []string{"hf_"}, body: alnum, loose: 24, strict: 34},
	{kind: "docker_token", prefixes: []string{"dckr_pat_"}, body: tokenChar, loose: 8, strict: 27},
	{kind: "digitalocean_token", prefixes: []string{"dop_v1_"}, body: alnum, loose: 8, strict: 64},
	{kind: "vault_token", prefixes: []string{"hvs."}, body: tokenChar, loose: 20, strict: 24},
	{kind: "e2b_key", prefixes: []string{"e2b_"}, body: alnum, loose: 32, strict: 40},
	{kind: "age_key", prefixes: []string{"AGE-SECRET-KEY-1"}, body: alnum, loose: 8, strict: 58},
	{kind: "jwt", prefixes: []string{"eyJ"}, parse: webToken},
	{kind: "private_key", prefixes: []string{"PRIVATE KEY-----", "PRIVATE KEY BLOCK-----"}, parse: privateKey},
	{kind: "url_password", prefixes: []string{"://"}, parse: urlPassword},
}

// starts[n][c] has bit i set if shape i has a prefix whose byte n is c. Three
// look-ups rule out nearly every position of ordinary text.
var starts = func() (table [3][256]uint32) {
	for i, s := range shapes {
		for _, prefix := range s.prefixes {
			for n := range table {
				table[n][prefix[n]] |= 1 << i
			}
		}
	}
	return table
}()

// eachShape reports the secrets whose prefix starts in b[from:to].
func eachShape(b []byte, from, to int, found func(match)) {
	for at, end := from, min(to, len(b)-2); at < end; at++ {
		skipped, candidates := nextStart(b[at : end+2])
		at += skipped
		for i := 0; candidates != 0; i, candidates = i+1, candidates>>1 {
			if candidates&1 == 0 {
				continue
			}
			if m := shapes[i].match(b, at); m.end > m.start {
				found(m)
				at = m.end - 1
				break
			}
		}
	}
}

// nextStart finds the first position at which some shapes could start. It is
// the hot loop, kept apart so that all of it stays in registers.
//
//go:noinline
func nextStart(b []byte) (at int, candidates uint32) {
	var one, two uint32
	for i, c := range b {
		if three := two & starts[2][c]; three != 0 {
			return i - 2, three
		}
		one, two = starts[0][c], one&starts[1][c]
	}
	return len(b), 0
}

func (s *shape) match(b []byte, at int) match {
	for _, prefix := range s.prefixes {
		if !hasPrefix(b[at:], prefix) || is(prefix[0], alnum) && !startsWord(b, at) {
			continue
		}
		after := at + len(prefix)
		if s.parse != nil {
			found, sure := s.parse(b, at, after)
			return match{found, s.kind, sure}
		}
		if end := run(b, after, s.body); end-after >= s.loose {
			filler := len(bytes.Trim(b[after:end], "xX0_-")) == 0
			return match{span{at, end}, s.kind, end-after >= s.strict && !filler}
		}
	}
	return match{}
}

// startsWord also accepts a token after an escape such as \n or a terminal's.
func startsWord(b []byte, at int) bool {
	if at == 0 || !is(b[at-1], alnum) || at >= 2 && b[at-2] == '\\' {
		return true
	}
	return bytes.HasSuffix(bytes.TrimRight(b[max(0, at-lookbehind):at-1], "0123456789;"), []byte("\x1b["))
}

func awsKey(b []byte, at, after int) (span, bool) {
	end := run(b, after, upper|digit)
	if end-after < 12 || end-after > 20 || end < len(b) && is(b[end], lower) {
		return span{}, false
	}
	return span{at, end}, end-after == 16 && len(bytes.Trim(b[after:end], "X0")) > 0
}

// webToken wants a JSON header, a JSON payload and a signature.
func webToken(b []byte, at, after int) (span, bool) {
	header := run(b[:min(len(b), after+256)], after, tokenChar)
	if !hasPrefix(b[header:], ".eyJ") {
		return span{}, false
	}
	end := run(b, header+1, tokenChar)
	if !hasPrefix(b[end:], ".") {
		return span{at, end}, false
	}
	signed := run(b, end+1, tokenChar)
	return span{at, signed}, signed-end > 20
}

// privateKey covers the lines after a PEM header. The header alone, as source
// code that parses keys has it, is no secret.
func privateKey(b []byte, _, after int) (span, bool) {
	start, end, longest := -1, after, 0
	for at := after; at < len(b); {
		switch next := run(b, at, base64Char); {
		case is(b[at], space):
			at++
		case hasPrefix(b[at:], `\n`) || hasPrefix(b[at:], `\r`):
			at += 2
		case start < 0 && at-after < 256 && pemHeader(b[at:]):
			at += max(1, bytes.IndexAny(b[at:min(len(b), at+128)], "\n\\"))
		case next-at >= 16 || next > at && start >= 0 && endsKey(b, next):
			if start < 0 {
				start = at
			}
			longest, end, at = max(longest, next-at), next, next
		default:
			at = len(b)
		}
	}
	if start < 0 {
		return span{}, false
	}
	return span{start, end}, longest >= 40
}

func pemHeader(b []byte) bool {
	return hasPrefix(b, "Proc-Type:") || hasPrefix(b, "DEK-Info:") || hasPrefix(b, "Version:") || hasPrefix(b, "Comment:")
}

// endsKey reports whether a short run that ends at `at` is a key's last line.
func endsKey(b []byte, at int) bool {
	rest := b[at:min(len(b), at+24)]
	return len(rest) == 0 || bytes.Contains(rest, []byte("-----END"))
}

// urlPassword covers the password of scheme://user:password@host.
func urlPassword(b []byte, _, after int) (span, bool) {
	authority := b[after:min(len(b), after+2048)]
	if end := bytes.IndexAny(authority, "/ \t\r\n\"'`<>|\\\x00"); end >= 0 {
		authority = authority[:end]
	}
	colon, at := bytes.IndexByte(authority, ':'), bytes.LastIndexByte(authority, '@')
	if colon < 0 || at <= colon+1 || expands(authority[colon+1:at]) || bytes.Contains(authority[colon:at], []byte("$(")) {
		return span{}, false
	}
	password := strings.ToLower(string(authority[colon+1 : at]))
	example := len(password) < 6 || strings.ContainsAny(password, "{}[]()*,") || strings.Contains(password, "pass") ||
		password == "secret" || password == strings.ToLower(string(authority[:colon])) || strings.Trim(password, "x") == ""
	return span{after + colon + 1, after + at}, !example
}
