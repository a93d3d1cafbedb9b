package show

import (
	"io"
	"regexp"
	"slices"
	"time"
)

// Guard keeps a job's output, which passes through unchanged, from reshaping
// the prompt that follows it. Control sequences can confine the screen to a few
// lines, hide text, or make the terminal type an answer.
type Guard struct{ reshaped bool }

var (
	colours = regexp.MustCompile("\x1b\\[[0-9;]*[mK]")
	// controls are the bytes that change a terminal's state or make it answer.
	controls = regexp.MustCompile(`[\x05\x0e\x0f\x1b\x{80}-\x{9f}\x{fffd}]`)
)

// Watch returns w, with what is written to it looked at.
func (g *Guard) Watch(w io.Writer) io.Writer { return io.MultiWriter(g, w) }

func (g *Guard) Write(p []byte) (int, error) {
	plain := !slices.ContainsFunc(p, func(b byte) bool { return b >= 0x80 || b == 0x05 || b == 0x0e || b == 0x0f || b == 0x1b })
	g.reshaped = g.reshaped || !plain && controls.Match(colours.ReplaceAll(p, nil))
	return len(p), nil
}

// Restore readies the terminal for a prompt: it resets the colours, or after
// stronger sequences the whole terminal, and drops whatever was typed ahead.
func (g *Guard) Restore(in io.Reader, out io.Writer) {
	if g.reshaped {
		// End any open sequence, reset, and restore the palette.
		_, _ = io.WriteString(out, "\x18\x1b\\\x1bc\x1b]104\a\x1b]110\a\x1b]111\a")
		time.Sleep(200 * time.Millisecond) // for the terminal's answers to arrive
	} else {
		_, _ = io.WriteString(out, "\x1b[0m")
	}
	g.reshaped = false
	dropInput(in)
}
