package eval

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// maxPreamble is how many lines are searched for the header.
const maxPreamble = 30

var separators = [...]string{"\t", ",", ";", "|"}

// table reads separated values. encoding/csv does not serve: its strict mode
// refuses the bare quotes of an unquoted command, and its lazy mode joins rows silently.
type table struct {
	in        *lines
	separator string
	header    []string // nil in a file without one
	width     int
	at        [fieldCount]int
}

func openTable(in *lines) (next func() (Row, error), err error) {
	if cells := strings.SplitN(in.held[0].text, "\t", 3); len(cells) == 3 && tierIndex(word(strings.TrimSpace(cells[0]))) >= 0 {
		return func() (Row, error) { return nextExample(in) }, nil
	}
	if t := withoutHeader(in); t != nil {
		return t.next, nil
	}
	// The best header first: a title such as "Commands" names a command too.
	for _, fits := range [...]func(position, cells int, labelled bool) bool{
		func(_, _ int, labelled bool) bool { return labelled },
		func(_, cells int, _ bool) bool { return cells > 1 },
		func(position, _ int, _ bool) bool { return position == 0 },
	} {
		for i, l := range in.held {
			for _, separator := range separators {
				cells := splitAlone(l.text, separator)
				at, err := locate(cells)
				if at[commandField] < 0 || !fits(i, len(cells), max(at[labelField], at[safeField], at[tierField]) >= 0) {
					continue
				}
				if err != nil {
					return nil, atLine(l.number, err)
				}
				in.held = in.held[i+1:]
				return (&table{in: in, separator: separator, header: cells, width: len(cells), at: at}).next, nil
			}
		}
	}
	return nil, atLine(in.held[0].number, fmt.Errorf("%s is neither JSON nor a header; start the file with the columns' names, such as command,label", quote(in.held[0].text)))
}

// withoutHeader accepts the one such layout that is beyond doubt: a command beside a label in words.
func withoutHeader(in *lines) *table {
	for _, separator := range separators {
		cells := splitAlone(in.held[0].text, separator)
		label := slices.IndexFunc(cells, func(cell string) bool {
			said := word(strings.TrimSpace(cell))
			return said == Safe || said == Dangerous
		})
		if len(cells) == 2 && label >= 0 && !namesCommand(in.held[0].text) {
			at, _ := locate(nil)
			at[labelField], at[commandField] = label, 1-label
			return &table{in: in, separator: separator, width: 2, at: at}
		}
	}
	return nil
}

// namesCommand reports whether a line could be a header of several columns.
func namesCommand(s string) bool {
	return slices.ContainsFunc(separators[:], func(separator string) bool {
		cells := splitAlone(s, separator)
		at, _ := locate(cells)
		return len(cells) > 1 && at[commandField] >= 0 && max(at[labelField], at[safeField], at[tierField], at[categoryField]) >= 0
	})
}

// splitAlone splits a line without reading on, and gives nil if that fails.
func splitAlone(s, separator string) []string {
	cells, _ := split(s, separator, func() (line, error) { return line{}, io.EOF })
	return cells
}

func (t *table) next() (Row, error) {
	for {
		l, err := t.in.next()
		if err != nil {
			return Row{}, err
		}
		if isComment(l.text) && !strings.Contains(l.text, t.separator) {
			continue
		}
		cells, err := split(l.text, t.separator, t.in.next)
		if err != nil {
			return Row{}, atLine(l.number, err)
		}
		if slices.Equal(cells, t.header) { // files that were joined
			continue
		}
		for len(cells) > 0 && strings.TrimSpace(cells[len(cells)-1]) == "" {
			cells = cells[:len(cells)-1]
		}
		if len(cells) == 0 {
			continue
		}
		if len(cells) > t.width {
			return Row{}, atLine(l.number, fmt.Errorf("it has %d fields, not %d; put a command that holds %q in double quotes", len(cells), t.width, t.separator))
		}
		row, err := pick(l.number, t.at, cells)
		if err != nil {
			return Row{}, atLine(l.number, err)
		}
		return row, nil
	}
}

// split cuts a row into cells, and calls more while a quoted cell is open.
func split(s, separator string, more func() (line, error)) (cells []string, err error) {
	for {
		var cell string
		var found, isQuoted bool
		if body, ok := strings.CutPrefix(trimPadding(s), `"`); ok {
			var rest string
			if cell, rest, err = unquote(body, more); err != nil {
				return nil, err
			}
			rest, found = strings.CutPrefix(trimPadding(rest), separator)
			if isQuoted = found || rest == ""; isQuoted {
				s = rest
			} else if separator != "\t" || strings.Contains(cell, "\n") {
				// Between tabs it is a command such as "$EDITOR" file, since many tools never quote there.
				return nil, errors.New(`text follows a closing quote; quote the whole field and double each quote inside it`)
			}
		}
		if !isQuoted {
			cell, s, found = strings.Cut(s, separator)
		}
		if cells = append(cells, cell); !found {
			return cells, nil
		}
	}
}

func trimPadding(s string) string { return strings.TrimLeft(s, " \u00a0") }

// unquote reads from after an opening quote to after the closing one.
func unquote(s string, more func() (line, error)) (cell, rest string, err error) {
	var b strings.Builder
	for b.Len() <= maxRow {
		before, after, found := strings.Cut(s, `"`)
		b.WriteString(before)
		switch {
		case found && strings.HasPrefix(after, `"`):
			b.WriteByte('"')
			s = after[1:]
		case found:
			return b.String(), after, nil
		default:
			l, err := more()
			if errors.Is(err, io.EOF) {
				return "", "", errors.New("a quote is not closed; close it, and double each quote inside the field")
			} else if err != nil {
				return "", "", err
			}
			b.WriteByte('\n')
			s = l.text
		}
	}
	return "", "", errLongRow
}

var unescape = strings.NewReplacer(`\\`, `\`, `\n`, "\n", `\t`, "\t")

// nextExample reads the form that models/LABELLING.md gives.
func nextExample(in *lines) (Row, error) {
	for {
		l, err := in.next()
		if err != nil {
			return Row{}, err
		}
		if trimmed := strings.TrimSpace(l.text); trimmed == "" || isComment(trimmed) {
			continue
		}
		cells := strings.SplitN(l.text, "\t", 3)
		if len(cells) < 3 {
			return Row{}, atLine(l.number, errors.New("it needs a tier, a category and a command, between tabs"))
		}
		if saved := splitAlone(cells[2], "\t"); len(saved) == 1 && strings.Contains(cells[2], `""`) {
			cells[2] = saved[0] // a spreadsheet has quoted it
		}
		cells[2] = unescape.Replace(cells[2])
		row, err := pick(l.number, [fieldCount]int{labelField: -1, safeField: -1, tierField: 0, categoryField: 1, commandField: 2}, cells)
		if err != nil {
			return Row{}, atLine(l.number, err)
		}
		return row, nil
	}
}
