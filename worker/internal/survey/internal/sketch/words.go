package sketch

import (
	"bufio"
	"bytes"
	"errors"
	"io"
)

// word is the hash of a run of letters or of digits, or of a chunk of binary data. It is never 0.
type word = uint32

const (
	headBytes = 8 << 10
	// maxWordBytes splits long runs, so that they weigh as much as they hold.
	maxWordBytes = 64
	fnvOffset    = 2166136261
	fnvPrime     = 16777619
)

type class uint8

const (
	separator class = iota
	letter
	digit
	// joiner is left out, so that user_name and userName are one word.
	joiner
	// ideograph starts a character that is a word by itself, as in Chinese.
	ideograph
	// trailing continues a UTF-8 character.
	trailing
)

var classes = func() (table [256]class) {
	for b := range table {
		switch {
		case b >= '0' && b <= '9':
			table[b] = digit
		case b == '_':
			table[b] = joiner
		case b >= 0xe3:
			table[b] = ideograph
		case b >= 0xc0, b|0x20 >= 'a' && b|0x20 <= 'z':
			table[b] = letter
		case b >= 0x80:
			table[b] = trailing
		}
	}
	return table
}()

// isBinary reports whether content with this start is better compared by bytes than by words.
func isBinary(head []byte) bool {
	for _, b := range head {
		if classes[b] != separator {
			return bytes.IndexByte(head, 0) >= 0
		}
	}
	return len(bytes.TrimSpace(head)) > maxWordBytes
}

// scan calls visit with each word, and with 0 at the end of each line.
func scan(r io.Reader, binary bool, visit func(word)) error {
	s := splitter{hash: fnvOffset, visit: visit}
	buffer := make([]byte, headBytes)
	for {
		n, err := r.Read(buffer)
		if binary {
			s.chunks(buffer[:n])
		} else {
			s.words(buffer[:n])
		}
		if errors.Is(err, io.EOF) {
			s.endWord()
			visit(0)
			return nil
		} else if err != nil {
			return err
		}
	}
}

// sniff decides how content is split, and returns a reader of all of it.
func sniff(r io.Reader) (all io.Reader, binary bool) {
	buffered := bufio.NewReaderSize(r, headBytes)
	head, _ := buffered.Peek(headBytes) // an error comes again on reading
	return buffered, isBinary(head)
}

type splitter struct {
	hash, recent uint32
	length       int
	class        class
	visit        func(word)
}

func (s *splitter) add(b byte) {
	s.hash = (s.hash ^ uint32(b)) * fnvPrime
	if s.length++; s.length == maxWordBytes {
		s.endWord()
	}
}

func (s *splitter) endWord() {
	if s.length > 0 {
		s.visit(max(s.hash, 1))
		s.hash, s.length = fnvOffset, 0
	}
}

// words ignores white space, punctuation and case, which are what formatters change.
func (s *splitter) words(data []byte) {
	for _, b := range data {
		switch class := classes[b]; class {
		case joiner:
		case trailing:
			s.add(b)
		case separator:
			s.endWord()
			if b == '\n' {
				s.visit(0)
			}
		default:
			if class != s.class || class == ideograph {
				s.endWord()
			}
			s.class = class
			s.add(b | 0x20)
		}
	}
}

// chunks cuts where the last four bytes say so, about every 32, so that an insertion moves no later cut.
func (s *splitter) chunks(data []byte) {
	for _, b := range data {
		s.add(b)
		if s.recent = s.recent<<8 | uint32(b); s.recent*0x9e3779b1>>27 == 1 {
			s.endWord()
		}
	}
}
