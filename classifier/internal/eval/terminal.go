package eval

import (
	"io"
	"strings"
	"unicode/utf8"

	"github.com/airlock/airlock/internal/text"
)

// WriteText writes the report for a terminal.
func (r *Report) WriteText(w io.Writer) error {
	var b strings.Builder
	b.WriteString(text.Line(r.Source) + "\n" + r.summary() + "\n")
	for _, s := range r.sections() {
		b.WriteString("\n" + s.Title + "\n")
		s.writeTable(&b)
		if s.Note != "" {
			b.WriteString("  " + s.Note + "\n")
		}
	}
	_, err := io.WriteString(w, b.String())
	return err
}

func (s section) writeTable(b *strings.Builder) {
	rows := append([][]string{s.Head}, s.Rows...)
	widths := make([]int, len(s.Head))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	for _, row := range rows {
		for i, cell := range row {
			padding := strings.Repeat(" ", widths[i]-utf8.RuneCountInString(cell))
			switch {
			case s.Prose && i == len(row)-1:
				b.WriteString("  " + text.Clip(cell, 95))
			case i == 0:
				b.WriteString("  " + cell + padding)
			default:
				b.WriteString("  " + padding + cell)
			}
		}
		b.WriteByte('\n')
	}
}
