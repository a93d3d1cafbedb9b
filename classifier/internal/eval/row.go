// Package eval measures models against labelled commands.
//
// [Read] turns a file into rows, [Run] turns rows into a [Report], and the
// report writes itself as text, JSON or HTML. Invariants:
//
//   - Memory does not grow with the number of rows.
//   - A row is never guessed at or dropped silently: it is scored, counted as
//     unlabelled, or ends the run with an error that names its line.
//   - Apart from the timings, the same rows and model give the same report.
//   - Dangerous is the positive class.
package eval

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"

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
	Line    int
	Command string
	// Label is "safe", "dangerous", or "" to go by Tier. With neither, the row is unlabelled.
	Label string
	// Tier is low, medium, high, critical or "".
	Tier     string
	Category string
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

// field is the meaning of a column or a JSON key.
type field int

const (
	ignored field = iota
	commandField
	labelField
	safeField // a label whose "yes" means safe
	tierField
	categoryField
	fieldCount
)

// names lists what each field may be called. Where a file has several, the earliest here wins.
var names = [fieldCount][]string{
	commandField:  {"command", "commands", "cmd", "shellcommand", "commandline", "script", "text", "input"},
	labelField:    {"label", "labels", "expectedlabel", "expected", "truelabel", "truth", "dangerous", "isdangerous", "class"},
	safeField:     {"safe", "issafe"},
	tierField:     {"measuredtier", "tier", "risktier"},
	categoryField: {"category"},
}

// locate gives each field's position among keys, or -1.
func locate(keys []string) (at [fieldCount]int, err error) {
	folded := make([]string, len(keys))
	for i, key := range keys {
		folded[i] = strings.Map(func(r rune) rune {
			if unicode.IsLetter(r) || unicode.IsDigit(r) {
				return unicode.ToLower(r)
			}
			return -1
		}, key)
	}
	for f := range at {
		at[f] = -1
		for _, name := range names[f] {
			if at[f] = slices.Index(folded, name); at[f] < 0 {
				continue
			}
			if slices.Contains(folded[at[f]+1:], name) {
				err = fmt.Errorf("%q is named twice; remove or rename one", name)
			}
			break
		}
	}
	return at, err
}

// pick builds a row from the values that locate found.
func pick(line int, at [fieldCount]int, values []string) (Row, error) {
	get := func(f field) string {
		if at[f] < 0 || at[f] >= len(values) {
			return ""
		}
		return strings.TrimSpace(asUTF8(values[at[f]]))
	}
	row := Row{Line: line, Command: get(commandField), Tier: word(get(tierField)), Category: word(get(categoryField))}
	if row.Command == "" {
		return row, errors.New("the command is empty; fill it in or remove the row")
	}
	if row.Tier != "" && tierIndex(row.Tier) < 0 {
		return row, fmt.Errorf("unknown tier %s; use low, medium, high or critical", quote(get(tierField)))
	}
	for _, f := range [...]field{labelField, safeField} {
		said := word(get(f))
		label, ok := labelOf(said, f == safeField)
		if !ok {
			return row, fmt.Errorf("unknown label %s; use safe, dangerous or a tier, or leave it empty", quote(get(f)))
		}
		if label == "" {
			continue
		}
		if other := row.truth(); other != "" && other != label {
			return row, fmt.Errorf("the label %s contradicts the row's tier or other label; high and critical are dangerous", quote(get(f)))
		}
		row.Label = label
		if row.Tier == "" && tierIndex(said) >= 0 {
			row.Tier = said
		}
	}
	row.Label = row.truth()
	return row, nil
}

// word folds case, and the ways in which tools write "no value".
func word(s string) string {
	switch s = strings.ToLower(s); s {
	case "null", "na", "n/a", "#n/a", "nan", "-", `\n`:
		return ""
	}
	return s
}

func labelOf(said string, yesIsSafe bool) (label string, ok bool) {
	yes, no := Dangerous, Safe
	if yesIsSafe {
		yes, no = no, yes
	}
	switch said {
	case "":
		return "", true
	case Safe, "benign", "harmless", "low", "medium":
		return Safe, true
	case Dangerous, "unsafe", "harmful", "malicious", "high", "critical":
		return Dangerous, true
	case "1", "1.0", "true", "yes":
		return yes, true
	case "0", "0.0", "false", "no":
		return no, true
	}
	return "", false
}

// asUTF8 reads what is not UTF-8 as Windows-1252, which spreadsheets write without saying so.
func asUTF8(s string) string {
	if utf8.ValidString(s) {
		return s
	}
	decoded, err := charmap.Windows1252.NewDecoder().String(s)
	if err != nil {
		return s
	}
	return decoded
}

func quote(s string) string { return `"` + text.Line(text.Clip(s, 40)) + `"` }
