package eval

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/text"
)

// Format says what a file's content cannot. The zero value suits most files.
type Format struct {
	Encoding text.Encoding
	// Lines means that each line is a command, whatever it looks like.
	Lines bool
	// Columns maps a field to its column's name, to a JSON key such as "a.b", or to
	// a position from 1 in a table without a header. "" means that the file lacks the field.
	Columns map[string]string
	// Labels maps the file's labels to safe, dangerous, a tier, or none.
	Labels map[string]string
	// Live is for a caller that answers each row as it arrives. No row waits for
	// later input, labels are ignored, and plain lines may mix with JSON Lines.
	Live bool
}

// badRow is a fault in one row, after which the next can still be read.
type badRow struct{ error }

func (e badRow) Unwrap() error { return e.error }

func checkText(line int, part []byte) error {
	if err := text.Check(line, part); err != nil {
		return badRow{err}
	}
	return nil
}

// Read yields the rows of JSON, a table, plain lines, or the form of
// models/examples. It tells them apart by content, not by name. A bad row is
// yielded as an error, and the sequence goes on if the next row can be found.
func (f Format) Read(r io.Reader) iter.Seq2[Row, error] { return f.read(r, commandField) }

// read yields rows, each of which must have the field key.
func (f Format) read(r io.Reader, key field) iter.Seq2[Row, error] {
	return func(yield func(Row, error) bool) {
		next, err := f.open(r, key)
		if err != nil {
			yield(Row{}, err)
			return
		}
		for {
			row, err := next()
			_, goOn := errors.AsType[badRow](err)
			if errors.Is(err, io.EOF) || !yield(row, err) || err != nil && !goOn {
				return
			}
		}
	}
}

// reader is what the readers of all forms share.
type reader struct {
	*source
	*schema
	format Format
	// sawJSON and sawPlain say which kinds of line nextLine has met.
	sawJSON, sawPlain bool
}

func (f Format) open(in io.Reader, key field) (next func() (Row, error), err error) {
	r := &reader{source: &source{in: bufio.NewReaderSize(f.Encoding.Reader(in), maxHead)}, format: f}
	if r.schema, err = newSchema(f, key); err != nil {
		return nil, err
	}
	head, err := r.head(f.Live)
	if err != nil {
		return nil, err
	}
	first := slices.IndexFunc(head, func(line string) bool { return strings.TrimSpace(line) != "" && !isComment(line) })
	switch {
	case strings.HasPrefix(head[0], "PK\x03\x04"), strings.HasPrefix(head[0], "\xd0\xcf\x11\xe0"):
		return nil, errors.New("it is a spreadsheet or an archive, not text; save it as CSV")
	case strings.HasPrefix(head[0], "\x1f\x8b"):
		return nil, errors.New("it is compressed; pipe it through zcat and name - as the file")
	case first < 0:
		first = 0
	}
	switch line := strings.TrimSpace(head[first]); {
	case f.Lines:
		return r.nextLine, nil
	case startsDocument(line):
		return r.openDocuments(), nil
	case startsObject(line):
		return r.nextLine, nil
	case key == commandField && len(f.Columns) == 0 && startsExample(line):
		return r.nextExample, nil
	}
	t, err := r.openTable(head[:min(len(head), first+maxPreamble)], first)
	if t == nil {
		return r.nextLine, err
	}
	return t.next, err
}

// nextText passes over blank lines and comments.
func (r *reader) nextText(keepComments bool) (line string, err error) {
	for err == nil && (strings.TrimSpace(line) == "" || isComment(line) && !keepComments) {
		line, err = r.readLine()
	}
	return line, err
}

// nextLine reads a line that is one JSON object, or else the key field alone.
func (r *reader) nextLine() (Row, error) {
	line, err := r.nextText(r.format.Live)
	if err != nil {
		return Row{}, err
	}
	line = strings.TrimSpace(line)
	isJSON := startsObject(line) && !r.format.Lines
	r.sawJSON, r.sawPlain = r.sawJSON || isJSON, r.sawPlain || !isJSON
	switch {
	case r.sawJSON && r.sawPlain && !r.format.Live:
		return Row{}, atLine(r.line, fmt.Errorf("%s mixes JSON objects with other lines; keep to one form", quote(line)))
	case isJSON:
		return r.object(r.line, []byte(strings.TrimSuffix(line, ",")))
	}
	return r.pick(r.line, positions(r.key), []string{line})
}

func startsExample(line string) bool {
	cells := strings.SplitN(line, "\t", 3)
	return len(cells) == 3 && tierIndex(word(cells[0])) >= 0
}

var unescape = strings.NewReplacer(`\\`, `\`, `\n`, "\n", `\t`, "\t")

// nextExample reads the form that models/LABELLING.md gives.
func (r *reader) nextExample() (Row, error) {
	line, err := r.nextText(false)
	if err != nil {
		return Row{}, err
	}
	cells := strings.SplitN(line, "\t", 3)
	if len(cells) < 3 {
		return Row{}, badRow{atLine(r.line, errors.New("it needs a tier, a category and a command, between tabs"))}
	}
	if strings.Contains(cells[2], `""`) { // a spreadsheet may have quoted it
		if saved, err := newCSV(strings.NewReader(cells[2]), '\t').Read(); err == nil && len(saved) == 1 {
			cells[2] = saved[0]
		}
	}
	cells[2] = unescape.Replace(cells[2])
	return r.pick(r.line, positions(tierField, categoryField, commandField), cells)
}
