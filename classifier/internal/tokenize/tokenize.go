// Package tokenize turns text into the ids that a Hugging Face tokenizer.json describes.
//
// The subword models come from github.com/sugarme/tokenizer. The steps around
// them are ours: the library's track offsets in quadratic time, cannot compile
// patterns that look ahead, and split some text differently from the reference.
// A step that is not known is an error, because other ids give other scores.
package tokenize

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// ErrTooLong means that a text has more tokens than the caller allowed.
var ErrTooLong = errors.New("too many tokens")

// Tokenizer is safe for concurrent use.
type Tokenizer struct {
	// Before and After are the special tokens around each input, such as [CLS] and [SEP].
	Before, After []int
	// MaxLength is the length that the file truncates to, or 0.
	MaxLength int

	raw, normalized addedTokens
	normalize       []normalizer
	split           []splitter
	subwords        subwords
}

// step is a normalizer, a pre-tokenizer or a post-processor, as the file gives it.
type step struct {
	Type                                   string
	Normalizers, Pretokenizers, Processors []step

	Pattern            struct{ String, Regex string }
	Content, Prepend   string
	Lowercase          bool
	CleanText          bool   `json:"clean_text"`
	HandleChineseChars bool   `json:"handle_chinese_chars"`
	StripAccents       *bool  `json:"strip_accents"`
	StripLeft          bool   `json:"strip_left"`
	StripRight         bool   `json:"strip_right"`
	Charsmap           []byte `json:"precompiled_charsmap"`

	Behavior, Replacement, Delimiter string
	Invert                           bool
	Split                            *bool
	AddPrefixSpace                   *bool  `json:"add_prefix_space"`
	UseRegex                         *bool  `json:"use_regex"`
	PrependScheme                    string `json:"prepend_scheme"`
	IndividualDigits                 bool   `json:"individual_digits"`

	Cls, Sep      [2]any
	Single        []struct{ SpecialToken, Sequence *struct{ ID string } }
	SpecialTokens map[string]struct{ IDs []int } `json:"special_tokens"`
}

// flatten lists the steps of a sequence, however it nests.
func (s step) flatten() (steps []step) {
	if s.Type != "Sequence" && s.Type != "" {
		return []step{s}
	}
	for _, inner := range slices.Concat(s.Normalizers, s.Pretokenizers, s.Processors) {
		steps = append(steps, inner.flatten()...)
	}
	return steps
}

func unsupported(kind, name string) error {
	return fmt.Errorf("the %s %.40q is not supported", kind, name)
}

// Parse reads a tokenizer.json.
func Parse(data []byte) (t *Tokenizer, err error) {
	defer survive(&err)
	var file struct {
		Truncation struct {
			MaxLength int `json:"max_length"`
		}
		AddedTokens   []addedToken `json:"added_tokens"`
		Normalizer    step
		PreTokenizer  step `json:"pre_tokenizer"`
		PostProcessor step `json:"post_processor"`
		Model         model
	}
	if err := json.Unmarshal(data, &file); err != nil {
		return nil, err
	}
	t = &Tokenizer{MaxLength: file.Truncation.MaxLength}
	for _, s := range file.Normalizer.flatten() {
		normalize, unknown := newNormalizer(s)
		t.normalize, err = append(t.normalize, normalize), cmp.Or(err, unknown)
	}
	for _, s := range file.PreTokenizer.flatten() {
		split, unknown := newSplitter(s)
		t.split, err = append(t.split, split), cmp.Or(err, unknown)
	}
	for _, s := range file.PostProcessor.flatten() {
		err = cmp.Or(err, t.addSpecialTokens(s))
	}
	if err != nil {
		return nil, err
	}
	t.raw, t.normalized = t.newAddedTokens(file.AddedTokens, false), t.newAddedTokens(file.AddedTokens, true)
	t.subwords, err = file.Model.build()
	return t, err
}

// survive turns a panic into an error: the library does not check the tables that it is given.
func survive(err *error) {
	if r := recover(); r != nil {
		*err = fmt.Errorf("the tokenizer is damaged: %v", r)
	}
}

func (t *Tokenizer) addSpecialTokens(s step) error {
	var before, after []int
	switch s.Type {
	case "ByteLevel": // it changes only offsets
	case "BertProcessing", "RobertaProcessing":
		cls, _ := s.Cls[1].(float64)
		sep, _ := s.Sep[1].(float64)
		before, after = []int{int(cls)}, []int{int(sep)}
	case "TemplateProcessing":
		side := &before
		for _, piece := range s.Single {
			if piece.SpecialToken == nil {
				side = &after
			} else {
				*side = append(*side, s.SpecialTokens[piece.SpecialToken.ID].IDs...)
			}
		}
	default:
		return unsupported("post-processor", s.Type)
	}
	t.Before, t.After = append(before, t.Before...), append(t.After, after...)
	return nil
}

// Encode gives the ids of the whole text, without Before and After. With more than limit of them it returns ErrTooLong.
func (t *Tokenizer) Encode(text string, limit int) (ids []int, err error) {
	defer survive(&err)
	for i, outer := range t.raw.cut(strings.ToValidUTF8(text, "\uFFFD")) {
		for j, inner := range t.normalized.cut(t.normalizeText(outer.text)) {
			for _, word := range t.words(inner.text, i+j == 0) {
				if ids, err = t.subwords(ids, word); err != nil {
					return nil, err
				}
				if len(ids) > limit {
					return nil, ErrTooLong
				}
			}
			ids = append(ids, inner.added...)
		}
		ids = append(ids, outer.added...)
	}
	if len(ids) > limit {
		return nil, ErrTooLong
	}
	return ids, nil
}

func (t *Tokenizer) normalizeText(text string) string {
	for _, normalize := range t.normalize {
		text = normalize(text)
	}
	return text
}

func (t *Tokenizer) words(text string, opensInput bool) []string {
	if text == "" {
		return nil
	}
	words := []string{text}
	for _, split := range t.split {
		var next []string
		for i, word := range words {
			next = append(next, split(word, opensInput && i == 0)...)
		}
		words = next
	}
	return words
}

type addedToken struct {
	ID                         int
	Content                    string
	Lstrip, Rstrip, Normalized bool
}

// addedTokens are matched whole, before the text is split.
type addedTokens struct {
	pattern   *regexp.Regexp // nil if there are none
	byContent map[string]addedToken
}

func (t *Tokenizer) newAddedTokens(all []addedToken, normalized bool) addedTokens {
	added := addedTokens{byContent: map[string]addedToken{}}
	var patterns []string
	for _, token := range all {
		if normalized {
			token.Content = t.normalizeText(token.Content)
		}
		if token.Normalized == normalized && token.Content != "" {
			added.byContent[token.Content] = token
			patterns = append(patterns, regexp.QuoteMeta(token.Content))
		}
	}
	if len(patterns) > 0 {
		slices.SortFunc(patterns, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
		added.pattern = regexp.MustCompile(strings.Join(patterns, "|"))
	}
	return added
}

// segment is text and the added token that follows it, if any.
type segment struct {
	text  string
	added []int
}

func (a addedTokens) cut(text string) (segments []segment) {
	for a.pattern != nil {
		at := a.pattern.FindStringIndex(text)
		if at == nil {
			break
		}
		before, token := text[:at[0]], a.byContent[text[at[0]:at[1]]]
		text = text[at[1]:]
		if token.Lstrip {
			before = strings.TrimRightFunc(before, unicode.IsSpace)
		}
		if token.Rstrip {
			text = strings.TrimLeftFunc(text, unicode.IsSpace)
		}
		segments = append(segments, segment{before, []int{token.ID}})
	}
	return append(segments, segment{text: text})
}
