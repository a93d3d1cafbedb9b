package tokenize

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sugarme/tokenizer"
	"github.com/sugarme/tokenizer/model/bpe"
	"github.com/sugarme/tokenizer/model/unigram"
	"github.com/sugarme/tokenizer/model/wordlevel"
	"github.com/sugarme/tokenizer/model/wordpiece"

	vocabulary "github.com/sugarme/tokenizer/model"
)

// subwords appends a word's ids.
type subwords func(ids []int, word string) ([]int, error)

// model is the part of the file that holds the vocabulary.
type model struct {
	Type         string
	Vocab        json.RawMessage
	Merges       []any
	UnkToken     string `json:"unk_token"`
	UnkID        *int   `json:"unk_id"`
	Prefix       string `json:"continuing_subword_prefix"`
	Suffix       string `json:"end_of_word_suffix"`
	MaxWord      int    `json:"max_input_chars_per_word"`
	FuseUnk      bool   `json:"fuse_unk"`
	ByteFallback bool   `json:"byte_fallback"`
	IgnoreMerges bool   `json:"ignore_merges"`
}

func (m model) build() (subwords, error) {
	if len(m.Vocab) == 0 {
		return nil, errors.New("it has no vocabulary")
	}
	switch { // older files leave the type out
	case m.Type == "" && m.Merges != nil:
		m.Type = "BPE"
	case m.Type == "" && m.MaxWord > 0:
		m.Type = "WordPiece"
	case m.Type == "" || m.Type == "Unigram":
		return m.unigram()
	}
	var vocab vocabulary.Vocab
	if err := json.Unmarshal(m.Vocab, &vocab); err != nil {
		return nil, err
	}
	switch m.Type {
	case "WordPiece":
		builder := wordpiece.NewWordPieceBuilder().Vocab(&vocab).UnkToken(m.UnkToken)
		built := builder.ContinuingSubwordPrefix(m.Prefix).MaxInputCharsPerWord(cmp.Or(m.MaxWord, 100)).Build()
		return m.through(&built), nil
	case "WordLevel":
		built, err := wordlevel.New(vocab, m.UnkToken)
		return m.through(built), err
	case "BPE":
		return m.bpe(vocab)
	}
	return nil, unsupported("model", m.Type)
}

func (m model) through(library tokenizer.Model) subwords {
	return func(ids []int, word string) ([]int, error) {
		tokens, err := library.Tokenize(word)
		for _, token := range tokens {
			if m.UnkID != nil && token.Id == *m.UnkID {
				if spelled := m.spell(token.Value, library.TokenToId); spelled != nil {
					ids = append(ids, spelled...)
					continue
				}
			}
			ids = append(ids, token.Id)
		}
		return ids, err
	}
}

// spell gives unknown text as a token for each byte, or nil if the model has none.
func (m model) spell(text string, idOf func(string) (int, bool)) (ids []int) {
	for _, c := range []byte(text) {
		id, ok := idOf(fmt.Sprintf("<0x%02X>", c))
		if !ok || !m.ByteFallback {
			return nil
		}
		ids = append(ids, id)
	}
	return ids
}

// inChunks bounds the work on one word, which grows with the square of its length.
func inChunks(encode subwords) subwords {
	const longest = 512
	return func(ids []int, word string) (_ []int, err error) {
		for word != "" && err == nil {
			end := min(len(word), longest)
			for end < len(word) && !utf8.RuneStart(word[end]) {
				end--
			}
			ids, err = encode(ids, word[:end])
			word = word[end:]
		}
		return ids, err
	}
}

func (m model) unigram() (subwords, error) {
	var entries [][2]any
	if err := json.Unmarshal(m.Vocab, &entries); err != nil {
		return nil, err
	}
	vocab := make([]unigram.TokenScore, len(entries))
	for i, entry := range entries {
		vocab[i].Token, _ = entry[0].(string)
		vocab[i].Score, _ = entry[1].(float64)
		vocab[i].Score -= 0.1 * float64(len(vocab[i].Token)) // the library adds this, and the reference does not
	}
	builder := unigram.NewUnigramBuilder().Vocab(vocab)
	if m.UnkID != nil {
		builder.UnkID(*m.UnkID)
	}
	built, err := builder.Build()
	return inChunks(m.through(built)), err
}

func (m model) bpe(vocab vocabulary.Vocab) (subwords, error) {
	if m.Prefix != "" || m.Suffix != "" {
		return nil, unsupported("model", "BPE with a prefix or suffix")
	}
	pairs := make([]string, len(m.Merges))
	for i, pair := range m.Merges {
		if halves, ok := pair.([]any); ok && len(halves) == 2 {
			pair = fmt.Sprintf("%s %s", halves...)
		}
		pairs[i], _ = pair.(string)
	}
	merges, err := bpe.CreateMerges(vocab, pairs)
	if err != nil {
		return nil, err
	}
	idOf := func(token string) (int, bool) {
		id, ok := vocab[token]
		return id, ok
	}
	unknown, hasUnknown := vocab[m.UnkToken]
	return inChunks(func(ids []int, word string) ([]int, error) {
		if id, ok := vocab[word]; ok && m.IgnoreMerges {
			return append(ids, id), nil
		}
		var symbols []int
		for _, char := range strings.Split(word, "") {
			if id, ok := vocab[char]; ok {
				symbols = append(symbols, id)
			} else if spelled := m.spell(char, idOf); spelled != nil {
				symbols = append(symbols, spelled...)
			} else if fused := m.FuseUnk && len(symbols) > 0 && symbols[len(symbols)-1] == unknown; hasUnknown && !fused {
				symbols = append(symbols, unknown)
			}
		}
		return append(ids, merge(symbols, *merges)...), nil
	}), nil
}

// merge applies the best merge, leftmost first, until none is left. The library's
// own takes equal pairs in no fixed order, and so misreads runs such as "777".
func merge(symbols []int, merges bpe.Merges) []int {
	for {
		var best bpe.Pair
		found := false
		for i := 1; i < len(symbols); i++ {
			pair := bpe.Pair{C1: symbols[i-1], C2: symbols[i]}
			if value, ok := merges[pair]; ok && (!found || value.Rank < merges[best].Rank) {
				best, found = pair, true
			}
		}
		if !found {
			return symbols
		}
		for i := 1; i < len(symbols); i++ {
			if symbols[i-1] == best.C1 && symbols[i] == best.C2 {
				symbols = slices.Replace(symbols, i-1, i+1, merges[best].NewId)
			}
		}
	}
}
