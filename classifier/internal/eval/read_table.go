package eval

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/text"
)

const separators = "\t,;|"

// table reads separated values.
type table struct {
	*reader
	records *csv.Reader
	header  []string // nil in a file without one
	width   int
	at      layout
}

func newCSV(r io.Reader, separator rune) *csv.Reader {
	records := csv.NewReader(r)
	records.Comma, records.FieldsPerRecord = separator, -1
	records.TrimLeadingSpace = separator != '\t' // it would take an empty cell's tab for space
	return records
}

// splitLoosely takes a quote within a field for text.
func splitLoosely(lines string, separator rune) [][]string {
	records := newCSV(strings.NewReader(lines), separator)
	records.LazyQuotes = true
	all, _ := records.ReadAll() // with lazy quotes, any text is valid
	return all
}

// candidate is one of the first lines, split at one separator.
type candidate struct {
	index     int
	separator rune
	cells     []string
	filled    int // cells that are not blank
	// alike and unlike count the later records that have as many cells, and that do not.
	alike, unlike int
}

func candidates(head []string) (all []candidate) {
	for i, line := range head {
		for _, separator := range separators {
			c := candidate{index: i, separator: separator, cells: slices.Concat(splitLoosely(line, separator)...)}
			for _, cell := range c.cells {
				if strings.TrimSpace(cell) != "" {
					c.filled++
				}
			}
			for _, record := range splitLoosely(strings.Join(head[i+1:min(i+maxPreamble, len(head))], "\n"), separator) {
				if len(record) == len(c.cells) {
					c.alike++
				} else {
					c.unlike++
				}
			}
			all = append(all, c)
		}
	}
	return all
}

// columnName matches "prompt", "is_bad" and "Shell text", but not "echo a".
var columnName = text.Pattern(`^([\pL\d_.#-]*|\p{Lu}[\pL\d_ ]*)$`)

func isLabel(cell string) bool { return word(cell) == Safe || word(cell) == Dangerous }

// startsTable reports whether a line is clearly a header or a labelled row. Commands such as "env|sort" are not.
func (c candidate) startsTable() bool {
	named := !slices.ContainsFunc(c.cells, func(cell string) bool { return !columnName().MatchString(cell) })
	mayBeCommand := c.separator == '|' || c.separator == ';' && (c.unlike > 0 || c.alike < 2)
	isHeader := named && !mayBeCommand && c.alike >= c.index
	return c.filled > 1 && c.alike > c.unlike && (isHeader || slices.ContainsFunc(c.cells, isLabel))
}

// openTable finds the separator and the header in a file's first lines, of which
// the one at first is the first with text. It returns nil if they are no table.
func (r *reader) openTable(head []string, first int) (*table, error) {
	all := candidates(head)
	if t := r.withoutHeader(all[first*len(separators):][:len(separators)]); t != nil {
		return t, nil
	}
	// The best header first: a title such as "Commands" names a command too.
	for _, fits := range []func(c candidate, at layout) bool{
		func(_ candidate, at layout) bool { return max(at[labelField], at[safeField], at[tierField]) >= 0 },
		func(c candidate, _ layout) bool { // no label, so it must not be a command such as "make; script"
			isCommand := strings.Contains(head[c.index], "; ") || strings.Contains(head[c.index], "| ")
			return c.filled > 1 && !isCommand && (c.index == first || c.alike > c.unlike)
		},
		func(c candidate, _ layout) bool { // one column, whose name must not be a comment or the command "script"
			opens := c.index == first || c.index > first && strings.TrimSpace(head[c.index-1]) == ""
			isCommand := head[c.index] == "script" && r.mapped[r.key] == "" && (r.format.Live || c.index > first)
			return len(c.cells) == 1 && opens && !isCommand && !isComment(head[c.index])
		},
	} {
		for _, c := range all {
			if at, _ := r.locate(c.cells); at[r.key] >= 0 && fits(c, at) {
				return r.withHeader(c)
			}
		}
	}
	// Read as plain lines, a table with unknown columns would give wrong results silently.
	for _, c := range all {
		if c.startsTable() {
			return nil, atLine(c.index+1, fmt.Errorf("%s has no column %q; %s, or pass --lines if each line is a command",
				quote(head[c.index]), r.title(r.key), r.advice(r.key)))
		}
	}
	if name := r.mapped[r.key]; name != "" {
		return nil, atLine(first+1, fmt.Errorf("%s has no column %q", quote(head[first]), name))
	}
	return nil, nil
}

func (r *reader) withHeader(c candidate) (*table, error) {
	for range c.index + 1 {
		if _, err := r.readLine(); err != nil {
			return nil, err
		}
	}
	at, err := r.locate(c.cells)
	for f, name := range r.mapped {
		if name != "" && at[f] < 0 && len(r.names[f]) > 0 {
			err = fmt.Errorf("the header has no column %q", name)
		}
	}
	if err != nil {
		return nil, atLine(r.line, err)
	}
	return &table{reader: r, records: newCSV(r.source, c.separator), header: c.cells, width: len(c.cells), at: at}, nil
}

// withoutHeader takes the first line for a row if the columns were given by position,
// or in the one layout that is beyond doubt: a command beside a label in words.
func (r *reader) withoutHeader(first []candidate) *table {
	for _, c := range first {
		t := &table{reader: r, records: newCSV(r.source, c.separator), width: len(c.cells), at: r.numbered}
		if r.numbered[r.key] >= 0 {
			if len(c.cells) > max(1, slices.Max(r.numbered[:])) && c.alike >= c.unlike {
				return t
			}
			continue
		}
		at, _ := r.locate(c.cells)
		if label := slices.IndexFunc(c.cells, isLabel); len(c.cells) == 2 && label >= 0 && at[r.key] < 0 && r.key == commandField {
			t.at[labelField], t.at[commandField] = label, 1-label
			return t
		}
	}
	return nil
}

func (t *table) next() (Row, error) {
	for {
		line, cells, err := t.record()
		if err != nil {
			return Row{}, err
		}
		if slices.Equal(cells, t.header) || len(cells) == 1 && isComment(cells[0]) && (t.width > 1 || !t.quoted()) {
			continue // joined files repeat the header
		}
		for len(cells) > 0 && strings.TrimSpace(cells[len(cells)-1]) == "" {
			cells = cells[:len(cells)-1]
		}
		if len(cells) > t.width {
			return Row{}, badRow{atLine(line, fmt.Errorf("it has %d fields, not %d; put a command that holds %q in double quotes",
				len(cells), t.width, string(t.records.Comma)))}
		}
		if len(cells) > 0 {
			return t.pick(line, t.at, cells)
		}
	}
}

func (t *table) quoted() bool { return bytes.HasPrefix(bytes.TrimSpace(t.row), []byte(`"`)) }

// record reads strictly, because with lazy quotes one that is not closed joins
// rows silently. A line that fails only because its command is unquoted is split again.
func (t *table) record() (line int, cells []string, err error) {
	t.startRow()
	before := t.line
	cells, err = t.records.Read()
	row := bytes.TrimLeft(t.row, "\n")
	line = before + 1 + len(t.row) - len(row)
	if err := checkText(line, row); err != nil && len(t.row) <= maxRow {
		return line, nil, err
	}
	switch oneLine := line == t.line; {
	case errors.Is(err, csv.ErrBareQuote):
		cells, err = splitLoosely(string(row), t.records.Comma)[0], nil
	case errors.Is(err, csv.ErrQuote) && oneLine && t.records.Comma == '\t' && bytes.Count(row, []byte(`"`)) > 1:
		// A command such as "$EDITOR" file: many tools never quote between tabs.
		cells, err = strings.Split(strings.TrimSuffix(string(row), "\n"), "\t"), nil
	case errors.Is(err, csv.ErrQuote):
		err = errors.New("a quote is not closed, or text follows it; quote the whole field and double each quote inside it")
		return line, nil, badRow{atLine(line, err)}
	}
	if err != nil && !errors.Is(err, io.EOF) {
		err = atLine(line, err)
	}
	return line, cells, err
}
