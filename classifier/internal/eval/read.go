package eval

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxRow bounds one row, and so what a quote or brace that never closes can swallow.
const maxRow = 4 << 20

var errLongRow = errors.New("the row is longer than 4 MiB; shorten it, or look for a quote or brace that is not closed")

// Read yields the rows of JSON Lines, a JSON array, a table with a header, or
// the form of models/examples. It tells them apart by content, not by name.
// The first error ends the sequence.
func Read(r io.Reader) iter.Seq2[Row, error] {
	return func(yield func(Row, error) bool) {
		next, err := open(r)
		for err == nil {
			var row Row
			if row, err = next(); err == nil && !yield(row, nil) {
				return
			}
		}
		if !errors.Is(err, io.EOF) {
			yield(Row{}, err)
		}
	}
}

func open(r io.Reader) (next func() (Row, error), err error) {
	decoded, err := decode(r)
	if err != nil {
		return nil, err
	}
	in := newLines(decoded)
	var head []line
	for len(head) < maxPreamble && !in.unfinished {
		l, err := in.next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, err
		}
		if trimmed := strings.TrimSpace(l.text); len(head) > 0 || trimmed != "" && !isComment(trimmed) || namesCommand(l.text) {
			head = append(head, l)
		}
	}
	if len(head) == 0 {
		return nil, io.EOF
	}
	in.held = head
	if first := strings.TrimSpace(head[0].text); first[0] == '{' || first[0] == '[' {
		return (&objects{in: in}).next, nil
	}
	return openTable(in)
}

// isComment also takes the fence around text that was copied from Markdown.
func isComment(trimmed string) bool {
	return strings.HasPrefix(trimmed, "#") || strings.HasPrefix(trimmed, "//") || strings.HasPrefix(trimmed, "```")
}

// decode turns UTF-16 into UTF-8, and refuses what is not text.
func decode(r io.Reader) (io.Reader, error) {
	in := bufio.NewReader(r)
	start, err := in.Peek(4)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	has := func(magic string) bool { return bytes.HasPrefix(start, []byte(magic)) }
	var fallback transform.Transformer = transform.Nop
	switch {
	case has("PK\x03\x04"), has("\xd0\xcf\x11\xe0"):
		return nil, errors.New("it is a spreadsheet or an archive, not text; save it as CSV")
	case has("\x1f\x8b"):
		return nil, errors.New("it is compressed; pipe it through zcat and name - as the file")
	case has("\xff\xfe\x00\x00"), has("\x00\x00\xfe\xff"):
		return nil, errors.New("it is UTF-32; save it as UTF-8")
	case len(start) == 4 && start[1] == 0 && start[3] == 0:
		fallback = unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM).NewDecoder()
	case len(start) == 4 && start[0] == 0 && start[2] == 0:
		fallback = unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM).NewDecoder()
	}
	return transform.NewReader(in, unicode.BOMOverride(fallback)), nil
}

type line struct {
	number int
	text   string
}

func atLine(number int, err error) error { return fmt.Errorf("line %d: %w", number, err) }

// lines reads lines that end in LF, CRLF or CR. A JSON array may be one line
// of any length, so a long line that starts with "[" comes in pieces, all with one number.
type lines struct {
	scanner *bufio.Scanner
	held    []line // looked at already, and to be given out first
	read    int

	// The first line decides: elsewhere a CR may be part of a command.
	decided, bareCR bool
	// unfinished means that the last piece did not end its line.
	unfinished bool
}

func newLines(r io.Reader) *lines {
	in := &lines{scanner: bufio.NewScanner(r)}
	in.scanner.Buffer(make([]byte, 64<<10), maxRow)
	in.scanner.Split(in.split)
	return in
}

func (in *lines) split(data []byte, atEOF bool) (advance int, token []byte, err error) {
	end := bytes.IndexAny(data, "\r\n")
	if end < 0 && len(data) >= maxRow/2 && (in.unfinished || data[0] == '[') {
		if cut := afterLastObject(data); cut > 0 {
			in.unfinished = true
			return cut, data[:cut], nil
		}
	}
	if !in.decided {
		if !atEOF && (end < 0 || end+2 >= len(data)) {
			return 0, nil, nil
		}
		in.decided = true
		in.bareCR = end >= 0 && !bytes.HasPrefix(bytes.TrimLeft(data[end:], "\r"), []byte("\n"))
	}
	if in.bareCR && end >= 0 {
		advance, token = end+1, data[:end]
	} else {
		advance, token, err = bufio.ScanLines(data, atEOF)
	}
	in.unfinished = in.unfinished && advance == 0
	return advance, token, err
}

// afterLastObject finds the end of the last closing brace outside a JSON string, or 0.
func afterLastObject(data []byte) (cut int) {
	inString := false
	for i := 0; i < len(data); i++ {
		switch c := data[i]; {
		case c == '"':
			inString = !inString
		case inString && c == '\\':
			i++
		case !inString && c == '}':
			cut = i + 1
		}
	}
	return cut
}

func (in *lines) next() (line, error) {
	if len(in.held) > 0 {
		l := in.held[0]
		in.held = in.held[1:]
		return l, nil
	}
	if !in.unfinished {
		in.read++
	}
	if in.scanner.Scan() {
		// Files that were joined keep their byte-order marks, and DOS ends one with Ctrl-Z.
		return line{in.read, strings.TrimRight(strings.TrimPrefix(in.scanner.Text(), "\ufeff"), "\r\x1a")}, nil
	}
	switch err := in.scanner.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return line{}, atLine(in.read, errLongRow)
	case err != nil:
		return line{}, atLine(in.read, err)
	}
	return line{}, io.EOF
}
