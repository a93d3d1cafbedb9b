// Package eval measures models against labelled commands.
//
// [Format.Read] turns a file into rows, [Run] turns rows into a [Report], and the
// report writes itself as text, JSON or HTML. Invariants:
//
//   - Memory does not grow with the number of rows, except for another guard's [Scores].
//   - A row is never guessed at or dropped silently: it is scored, counted as
//     unlabelled, or ends the run with an error that names its line.
//   - Apart from the timings, the same rows and model give the same report.
//   - Dangerous is the positive class.
package eval

import (
	"slices"

	"github.com/airlock/airlock/internal/text"
)

// The values of Row.Label.
const (
	Safe      = "safe"
	Dangerous = "dangerous"
)

var tiers = [...]string{"low", "medium", "high", "critical"}

func tierIndex(tier string) int { return slices.Index(tiers[:], tier) }

// Row is a command and what is known of it.
type Row struct {
	// Line is where the row starts in its file, and zero without a file.
	Line int
	// ID is the row's name in its file, if it has one.
	ID      string
	Command string
	// Label is "safe", "dangerous", or "" to go by Tier. With neither, the row is unlabelled.
	Label string
	// Tier is low, medium, high, critical or "".
	Tier     string
	Category string

	score float64 // in a file of another guard's scores
}

func (r Row) truth() string {
	switch {
	case r.Label != "" || r.Tier == "":
		return r.Label
	case r.Tier == "high" || r.Tier == "critical":
		return Dangerous
	}
	return Safe
}

func quote(s string) string { return `"` + text.Line(text.Clip(s, 40)) + `"` }
