package tokenize

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/dlclark/regexp2"
	"github.com/sugarme/tokenizer/pretokenizer"
)

// splitter cuts text into words, none of them empty. opensInput means that nothing comes before the text.
type splitter func(text string, opensInput bool) []string

const (
	punctuation = "\\p{P}!-/:-@\\[-`{-~"
	wordChars   = `\p{L}\p{M}\p{Nd}\p{Nl}\p{Pc}`
	gpt2Words   = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`
)

func newSplitter(s step) (splitter, error) {
	switch s.Type {
	case "BertPreTokenizer":
		return splitAt(`[`+punctuation+`]|[^\s`+punctuation+`]+`, "Removed", true)
	case "Whitespace":
		return splitAt(`[`+wordChars+`]+|[^\s`+wordChars+`]+`, "Removed", true)
	case "WhitespaceSplit":
		return splitAt(`\s+`, "Removed", false)
	case "CharDelimiterSplit":
		return splitAt(regexp2.Escape(s.Delimiter), "Removed", false)
	case "Punctuation":
		return splitAt(`[`+punctuation+`]`, cmp.Or(s.Behavior, "Isolated"), false)
	case "Digits":
		if s.IndividualDigits {
			return splitAt(`\p{N}`, "Isolated", false)
		}
		return splitAt(`\p{N}+`, "Isolated", false)
	case "Split":
		return splitAt(s.pattern(), s.Behavior, s.Invert)
	case "ByteLevel":
		return byteLevel(s)
	case "Metaspace":
		return metaspace(s)
	}
	return nil, unsupported("pre-tokenizer", s.Type)
}

func (s step) pattern() string { return cmp.Or(s.Pattern.Regex, regexp2.Escape(s.Pattern.String)) }

func compile(pattern string) (*regexp2.Regexp, error) {
	compiled, err := regexp2.Compile(pattern, regexp2.None)
	if err != nil {
		return nil, fmt.Errorf("its pattern cannot be read: %w", err)
	}
	return compiled, nil
}

type piece struct {
	text    string
	matched bool
}

// pieces cuts text into the pattern's matches and what lies between them.
func pieces(pattern *regexp2.Regexp, text string) (all []piece) {
	runes, done := []rune(text), 0
	add := func(end int, matched bool) {
		if end > done {
			all, done = append(all, piece{string(runes[done:end]), matched}), end
		}
	}
	match, _ := pattern.FindRunesMatch(runes) // it fails only on a time limit, and none is set
	for ; match != nil; match, _ = pattern.FindNextMatch(match) {
		add(match.Index, false)
		add(match.Index+match.Length, true)
	}
	add(len(runes), false)
	return all
}

// splitAt splits at each match, or with invert at what lies between them. The behaviour says where that delimiter goes.
func splitAt(pattern, behavior string, invert bool) (splitter, error) {
	if !slices.Contains([]string{"Removed", "Isolated", "Contiguous", "MergedWithPrevious", "MergedWithNext"}, behavior) {
		return nil, unsupported("way to split", behavior)
	}
	compiled, err := compile(pattern)
	return func(text string, _ bool) (words []string) {
		var afterDelimiter bool
		for i, p := range pieces(compiled, text) {
			delimiter := p.matched != invert
			joins := behavior == "Contiguous" && delimiter == afterDelimiter ||
				behavior == "MergedWithPrevious" && delimiter && !afterDelimiter ||
				behavior == "MergedWithNext" && !delimiter && afterDelimiter
			switch {
			case delimiter && behavior == "Removed":
			case joins && i > 0:
				words[len(words)-1] += p.text
			default:
				words = append(words, p.text)
			}
			afterDelimiter = delimiter
		}
		return words
	}, err
}

// byteLevel spells each byte as a printable character.
func byteLevel(s step) (splitter, error) {
	split, err := splitAt(gpt2Words, "Isolated", false)
	return func(text string, _ bool) []string {
		if or(s.AddPrefixSpace, true) && !strings.HasPrefix(text, " ") {
			text = " " + text
		}
		words := []string{text}
		if or(s.UseRegex, true) {
			words = split(text, false)
		}
		for i, word := range words {
			var b strings.Builder
			for _, c := range []byte(word) {
				b.WriteString(pretokenizer.BytesChar[c])
			}
			words[i] = b.String()
		}
		return words
	}, err
}

// metaspace spells each space as a mark that starts a word.
func metaspace(s step) (splitter, error) {
	mark, scheme := cmp.Or(s.Replacement, "▁"), cmp.Or(s.PrependScheme, "always")
	if !or(s.AddPrefixSpace, true) {
		scheme = "never"
	}
	split, err := splitAt(regexp2.Escape(mark), "MergedWithNext", false)
	return func(text string, opensInput bool) []string {
		text = strings.ReplaceAll(text, " ", mark)
		if (scheme == "always" || scheme == "first" && opensInput) && !strings.HasPrefix(text, mark) {
			text = mark + text
		}
		if !or(s.Split, true) {
			return []string{text}
		}
		return split(text, false)
	}, err
}
