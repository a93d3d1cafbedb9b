package tokenize

import (
	"strings"
	"unicode"

	"github.com/rivo/uniseg"
	"github.com/sugarme/tokenizer/spm"
	"golang.org/x/text/runes"
	"golang.org/x/text/unicode/norm"
)

type normalizer func(string) string

var forms = map[string]norm.Form{"NFC": norm.NFC, "NFD": norm.NFD, "NFKC": norm.NFKC, "NFKD": norm.NFKD}

func newNormalizer(s step) (normalizer, error) {
	switch s.Type {
	case "NFC", "NFD", "NFKC", "NFKD":
		return forms[s.Type].String, nil
	case "Lowercase":
		return strings.ToLower, nil
	case "StripAccents":
		return runes.Remove(runes.In(unicode.M)).String, nil
	case "BertNormalizer":
		return s.bert, nil
	case "Strip":
		return s.strip, nil
	case "Prepend":
		return func(text string) string {
			if text == "" {
				return ""
			}
			return s.Prepend + text
		}, nil
	case "Replace":
		pattern, err := compile(s.pattern())
		return func(text string) string {
			var b strings.Builder
			for _, p := range pieces(pattern, text) {
				if p.matched {
					p.text = s.Content
				}
				b.WriteString(p.text)
			}
			return b.String()
		}, err
	case "Precompiled":
		if len(s.Charsmap) == 0 {
			return func(text string) string { return text }, nil
		}
		table, err := spm.NewPrecompiledFrom(s.Charsmap)
		return func(text string) string { return precompiled(table, text) }, err
	}
	return nil, unsupported("normalizer", s.Type)
}

func (s step) strip(text string) string {
	if s.StripLeft {
		text = strings.TrimLeftFunc(text, unicode.IsSpace)
	}
	if s.StripRight {
		text = strings.TrimRightFunc(text, unicode.IsSpace)
	}
	return text
}

func (s step) bert(text string) string {
	var b strings.Builder
	for _, r := range text {
		isControl := r == unicode.ReplacementChar || unicode.In(r, unicode.Cc, unicode.Cf, unicode.Co)
		switch {
		case s.CleanText && isControl && !strings.ContainsRune("\t\n\r", r):
		case s.CleanText && unicode.IsSpace(r):
			b.WriteByte(' ')
		case s.HandleChineseChars && r >= 0x3400 && unicode.Is(unicode.Han, r):
			b.WriteString(" " + string(r) + " ")
		default:
			b.WriteRune(r)
		}
	}
	text = b.String()
	if or(s.StripAccents, s.Lowercase) {
		text = runes.Remove(runes.In(unicode.Mn)).String(norm.NFD.String(text))
	}
	if s.Lowercase {
		text = strings.ToLower(text)
	}
	return text
}

func or(setting *bool, otherwise bool) bool {
	if setting == nil {
		return otherwise
	}
	return *setting
}

// precompiled applies SentencePiece's table to each short grapheme, or else to each of its characters.
func precompiled(table *spm.Precompiled, text string) string {
	var b strings.Builder
	replace := func(part string) bool {
		found := table.Trie.CommonPrefixSearch([]byte(part))
		if len(found) > 0 {
			replacement, _, _ := strings.Cut(table.Normalized[found[0]:], "\x00")
			b.WriteString(replacement)
		}
		return len(found) > 0
	}
	for graphemes := uniseg.NewGraphemes(text); graphemes.Next(); {
		if len(graphemes.Str()) < 6 && replace(graphemes.Str()) {
			continue
		}
		for _, r := range graphemes.Str() {
			if !replace(string(r)) {
				b.WriteRune(r)
			}
		}
	}
	return b.String()
}
