package text

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Encoding is the value of an --encoding flag: how to read input that has no
// byte-order mark. The zero value is UTF-8.
type Encoding struct {
	name  string
	other encoding.Encoding
}

// Set takes a name that web browsers know, such as windows-1252.
func (e *Encoding) Set(name string) error {
	named, err := htmlindex.Get(name)
	if err != nil {
		return errors.New("no such encoding; use a name such as windows-1252, utf-16le, utf-16be, macintosh or shift_jis")
	}
	if named == unicode.UTF8 {
		named = nil // its decoder would hide the bytes that Check reports
	}
	*e = Encoding{name, named}
	return nil
}

func (e *Encoding) String() string { return e.name }

// Type names the flag's value in help.
func (*Encoding) Type() string { return "name" }

func (e Encoding) decoder() transform.Transformer {
	if e.other == nil {
		return unicode.BOMOverride(transform.Nop)
	}
	return unicode.BOMOverride(e.other.NewDecoder())
}

// Reader turns r into UTF-8 without a byte-order mark. Invalid bytes pass through, for Check to find.
func (e Encoding) Reader(r io.Reader) io.Reader { return transform.NewReader(r, e.decoder()) }

// Check reports a part of what a Reader gave that is not text. The part starts on the given line.
func Check(line int, part []byte) error {
	if err := check(line, part); err != nil {
		return fmt.Errorf("%w, or name its encoding, as in --encoding windows-1252 or --encoding utf-16le", err)
	}
	return nil
}

// Decode gives input that has no --encoding flag as UTF-8 without a byte-order
// mark. Any error is a *NotTextError.
func Decode(data []byte) ([]byte, error) {
	decoded, _, _ := transform.Bytes(Encoding{}.decoder(), data) // Unicode's decoders do not fail
	return decoded, check(1, decoded)
}

// NotTextError is input that is not Unicode text.
type NotTextError struct {
	Line int
	// Problem has the cause and the next step.
	Problem string
}

func (e *NotTextError) Error() string { return fmt.Sprintf("line %d: %s", e.Line, e.Problem) }

func check(line int, data []byte) error {
	for row := range bytes.Lines(data) {
		switch {
		case !utf8.Valid(row):
			return &NotTextError{line, "it is not UTF-8 text; save it as UTF-8"}
		case bytes.IndexByte(row, 0) >= 0: // as in UTF-16 without a byte-order mark
			return &NotTextError{line, "it holds a NUL byte, so it is not UTF-8 text; save it as UTF-8"}
		}
		line++
	}
	return nil
}
