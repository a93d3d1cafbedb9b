package tokenize_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"slices"
	"testing"

	"github.com/airlock/airlock/classifier/internal/tokenize"
)

func TestIDsAreThoseOfTheReferenceLibrary(t *testing.T) {
	cases, err := os.ReadFile("testdata/cases.jsonl")
	if err != nil || len(cases) == 0 {
		t.Fatal(err)
	}
	for line := range bytes.Lines(cases) {
		var c struct {
			Name      string
			Tokenizer json.RawMessage
			IDs       map[string][]int
		}
		if err := json.Unmarshal(line, &c); err != nil {
			t.Fatal(err)
		}
		tokenizer, err := tokenize.Parse(c.Tokenizer)
		if err != nil {
			t.Fatalf("%s: %v", c.Name, err)
		}
		for text, want := range c.IDs {
			ids, err := tokenizer.Encode(text, 1000)
			if got := slices.Concat(tokenizer.Before, ids, tokenizer.After); err != nil || !slices.Equal(got, want) {
				t.Errorf("%s, %q: got %v (%v), want %v", c.Name, text, got, err, want)
			}
			if _, err := tokenizer.Encode(text, len(ids)-1); !errors.Is(err, tokenize.ErrTooLong) {
				t.Errorf("%s, %q: past the limit got %v", c.Name, text, err)
			}
		}
	}
}

func TestADamagedFileIsAnError(t *testing.T) {
	for _, file := range []string{
		``, `{}`, `{"model": {"type": "Other", "vocab": {}}}`, `{"pre_tokenizer": {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "("}}}`,
		`{"normalizer": {"type": "Precompiled", "precompiled_charsmap": "/w=="}}`, `{"model": {"vocab": {"a": 0}, "merges": [7]}}`,
	} {
		if _, err := tokenize.Parse([]byte(file)); err == nil {
			t.Errorf("%s was accepted", file)
		}
	}
}
