// Package tabular writes rows as JSON Lines, for a spreadsheet or for a terminal. Users' text stays text in each.
package tabular

import (
	"bufio"
	"encoding/csv"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/internal/wirejson"
)

// Sink takes a table. A row's values are what JSON can hold, and its slice may be used again for the next row.
type Sink interface {
	Columns(names []string) error
	Row(values []any) error
	Flush() error
}

func marshal(value any) string {
	data, err := wirejson.Marshal(value)
	if err != nil {
		return marshal(fmt.Sprint(value))
	}
	return string(data)
}

// Text writes one value: a string as it is, nil as nothing, and any other as JSON.
func Text(value any) string {
	if s, isText := value.(string); isText || value == nil {
		return s
	}
	return marshal(value)
}

// JSONLines writes one object a line, with the keys in the columns' order.
func JSONLines(w io.Writer) Sink { return &jsonLines{Writer: bufio.NewWriter(w)} }

type jsonLines struct {
	*bufio.Writer
	keys []string
}

func (j *jsonLines) Columns(names []string) error {
	for _, name := range names {
		j.keys = append(j.keys, marshal(name)+":")
	}
	return nil
}

func (j *jsonLines) Row(values []any) error {
	pairs := make([]string, len(values))
	for i, value := range values {
		pairs[i] = j.keys[i] + marshal(value)
	}
	_, err := j.WriteString("{" + strings.Join(pairs, ",") + "}\n")
	return err
}

// CSV writes a header and rows. Text that a spreadsheet would take for a formula gets a leading apostrophe.
func CSV(w io.Writer, separator rune) Sink {
	out := csv.NewWriter(w)
	out.Comma = separator
	escape := func(value any) string {
		if s, isText := value.(string); isText {
			return text.Cell(s)
		}
		return Text(value)
	}
	return cells{escape, out.Write, func() error { out.Flush(); return out.Error() }}
}

// Table writes aligned columns for a terminal, with control characters escaped.
func Table(w io.Writer) Sink {
	const page = 1000 // aligning holds rows in memory
	out, rows := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0), 0
	write := func(row []string) error {
		_, err := io.WriteString(out, strings.Join(row, "\t")+"\n")
		rows++
		if err == nil && rows%page == 0 {
			return out.Flush()
		}
		return err
	}
	return cells{func(value any) string { return text.Line(Text(value)) }, write, out.Flush}
}

// cells is a sink whose header is a row like any other.
type cells struct {
	escape func(any) string
	write  func([]string) error
	flush  func() error
}

func (c cells) Columns(names []string) error { return writeCells(c, names) }
func (c cells) Row(values []any) error       { return writeCells(c, values) }
func (c cells) Flush() error                 { return c.flush() }

func writeCells[T any](c cells, values []T) error {
	row := make([]string, len(values))
	for i, value := range values {
		row[i] = c.escape(value)
	}
	return c.write(row)
}
