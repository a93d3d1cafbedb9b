package audit

import (
	"bufio"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"math/big"
	"reflect"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/internal/wirejson"
)

// plain turns whatever the driver scanned into what JSON can hold: nil, a bool,
// a number, a string, a list or a map.
func plain(v reflect.Value) any {
	for v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	if !v.IsValid() {
		return nil
	}
	switch x := v.Interface().(type) {
	case time.Time:
		return x.UTC().Format(time.RFC3339Nano)
	case big.Int:
		return json.Number(x.String())
	case interface{ InexactFloat64() float64 }: // a decimal
		return json.Number(fmt.Sprint(x))
	case interface{ Any() any }: // a variant
		return plain(reflect.ValueOf(x.Any()))
	case fmt.Stringer:
		return x.String()
	}
	switch {
	case v.CanFloat() && (math.IsNaN(v.Float()) || math.IsInf(v.Float(), 0)):
		return nil
	case v.Kind() == reflect.Slice || v.Kind() == reflect.Array:
		list := make([]any, v.Len())
		for i := range list {
			list[i] = plain(v.Index(i))
		}
		return list
	case v.Kind() == reflect.Map:
		object := map[string]any{}
		for key, value := range v.Seq2() {
			object[cell(plain(key))] = plain(value)
		}
		return object
	}
	return v.Interface()
}

func marshal(value any) string {
	data, err := wirejson.Marshal(value)
	if err != nil {
		return marshal(fmt.Sprint(value))
	}
	return string(data)
}

func cell(value any) string {
	switch x := value.(type) {
	case nil:
		return ""
	case string:
		return x
	}
	return marshal(value)
}

// JSONLines writes one object a line, with the keys in the query's order.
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
func CSV(w io.Writer) Sink { return csvRows{csv.NewWriter(w)} }

type csvRows struct{ w *csv.Writer }

func (c csvRows) Columns(names []string) error { return c.Row(anys(names)) }

func (c csvRows) Row(values []any) error {
	cells := make([]string, len(values))
	for i, value := range values {
		cells[i] = cell(value)
		if s, isText := value.(string); isText {
			cells[i] = text.Cell(s)
		}
	}
	return c.w.Write(cells)
}

func (c csvRows) Flush() error {
	c.w.Flush()
	return c.w.Error()
}

// Table writes aligned columns for a terminal, with control characters escaped.
func Table(w io.Writer) Sink { return &tableRows{w: tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)} }

type tableRows struct {
	w    *tabwriter.Writer
	rows int
}

func (t *tableRows) Columns(names []string) error { return t.Row(anys(names)) }

func (t *tableRows) Row(values []any) error {
	const page = 1000 // aligning holds rows in memory
	cells := make([]string, len(values))
	for i, value := range values {
		cells[i] = text.Line(cell(value))
	}
	if _, err := io.WriteString(t.w, strings.Join(cells, "\t")+"\n"); err != nil {
		return err
	}
	if t.rows++; t.rows%page == 0 {
		return t.Flush()
	}
	return nil
}

func (t *tableRows) Flush() error { return t.w.Flush() }

func anys(names []string) []any {
	values := make([]any, len(names))
	for i, name := range names {
		values[i] = name
	}
	return values
}
