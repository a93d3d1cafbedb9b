package show

import (
	"bytes"
	"io"
	"strings"

	"github.com/airlock/airlock/internal/text"
)

// Diff returns a writer that prints a diff line by line, escaped and in colour. Close it at the end.
func (p Printer) Diff() io.WriteCloser { return &diffWriter{p: p} }

type diffWriter struct {
	p    Printer
	rest []byte
}

func (d *diffWriter) Write(data []byte) (int, error) {
	d.rest = append(d.rest, data...)
	for {
		line, rest, whole := bytes.Cut(d.rest, []byte("\n"))
		if !whole {
			return len(data), nil
		}
		d.print(string(line))
		d.rest = rest
	}
}

func (d *diffWriter) Close() error {
	if len(d.rest) > 0 {
		d.print(string(d.rest))
	}
	return nil
}

func (d *diffWriter) print(line string) {
	switch line = text.Block(line); {
	case strings.HasPrefix(line, "diff "):
		line = d.p.styled(bold, line)
	case strings.HasPrefix(line, "+"):
		line = d.p.styled(green, line)
	case strings.HasPrefix(line, "-"):
		line = d.p.styled(red, line)
	}
	d.p.line("%s", line)
}
