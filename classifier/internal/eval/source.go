package eval

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
)

const (
	// maxRow bounds one row, and so what a quote or brace that never closes can swallow.
	maxRow = 4 << 20
	// maxHead and maxPreamble bound the bytes and the lines that are searched for a header.
	maxHead, maxPreamble = 64 << 10, 30
)

var errLongRow = errors.New("the row is longer than 4 MiB; shorten it, or look for a quote or brace that is not closed")

func atLine(number int, err error) error { return fmt.Errorf("line %d: %w", number, err) }

// source feeds a parser at most one line at a time, each ending in LF. The parser
// therefore never reads ahead, and the source knows each row's line and text.
type source struct {
	in  *bufio.Reader
	end byte // LF, or CR if the first line ends in that alone
	// skipComments is for JSON, where no line of a value can start like a comment.
	skipComments bool

	line    int    // the number of the line being read
	rest    []byte // what is left of that line, or of a long line's piece
	midLine bool
	row     []byte // what has been read since startRow
}

// head returns the first lines without consuming them. If live, it waits only for one line of text.
func (s *source) head(live bool) ([]string, error) {
	var data []byte
	var err error
	for err == nil && (!live || !bytes.Contains(bytes.TrimLeft(data, " \t\r\n"), []byte("\n"))) {
		if _, err = s.in.Peek(len(data) + 1); err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, bufio.ErrBufferFull) {
			return nil, err
		}
		data, _ = s.in.Peek(s.in.Buffered())
	}
	s.end = '\n'
	if i := bytes.IndexAny(data, "\r\n"); i >= 0 && !bytes.HasPrefix(bytes.TrimLeft(data[i:], "\r"), []byte("\n")) {
		s.end = '\r'
	}
	lines := strings.Split(string(data), string(s.end))
	if len(lines) > 1 && !errors.Is(err, io.EOF) {
		lines = lines[:len(lines)-1] // it is not whole yet
	}
	for i := range lines {
		lines[i] = strings.TrimRight(lines[i], "\r")
	}
	return lines, nil
}

func (s *source) fill() error {
	for len(s.rest) == 0 {
		piece, err := s.in.ReadSlice(s.end)
		if len(piece) == 0 {
			return err
		}
		whole := !s.midLine
		if whole {
			s.line++
			piece = bytes.TrimPrefix(piece, []byte("\ufeff")) // files that were joined keep theirs
		}
		if s.midLine = errors.Is(err, bufio.ErrBufferFull); !s.midLine {
			piece = append(bytes.TrimRight(piece, "\r\n\x1a"), '\n') // DOS ends a file with Ctrl-Z
		}
		if !s.skipComments || !whole || s.midLine || !isComment(string(piece)) {
			s.rest = piece
		}
	}
	return nil
}

func (s *source) Read(p []byte) (int, error) {
	if len(s.row) > maxRow {
		return 0, errLongRow
	}
	if err := s.fill(); err != nil {
		return 0, err
	}
	n := copy(p, s.rest)
	s.row, s.rest = append(s.row, s.rest[:n]...), s.rest[n:]
	return n, nil
}

func (s *source) startRow() { s.row = s.row[:0] }

// readLine returns the next line without its end. One that is too long is passed over, with an error.
func (s *source) readLine() (string, error) {
	s.startRow()
	for more := true; more; more = s.midLine {
		if err := s.fill(); errors.Is(err, io.EOF) && len(s.row) > 0 {
			break
		} else if err != nil {
			return "", err
		}
		if len(s.row) <= maxRow {
			s.row = append(s.row, s.rest...)
		}
		s.rest = nil
	}
	if len(s.row) > maxRow {
		return "", badRow{atLine(s.line, errLongRow)}
	}
	if err := checkText(s.line, s.row); err != nil {
		return "", err
	}
	return strings.TrimSuffix(string(s.row), "\n"), nil
}

// isComment also takes the fence around text that was copied from Markdown.
func isComment(line string) bool {
	line = strings.TrimSpace(line)
	return strings.HasPrefix(line, "#") || strings.HasPrefix(line, "//") || strings.HasPrefix(line, "```")
}
