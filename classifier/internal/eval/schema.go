package eval

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// field is the meaning of a column or a JSON key.
type field int

const (
	commandField field = iota
	labelField
	safeField // a label whose "yes" means safe
	tierField
	categoryField
	idField
	scoreField // only in another guard's scores
	fieldCount
)

var fieldNames = [fieldCount]string{"command", "label", "safe", "tier", "category", "id", "score"}

// usualNames lists what each field may be called. Where a file has several, the earliest here wins.
var usualNames = [fieldCount][]string{
	commandField:  {"command", "commands", "cmd", "shellcommand", "commandline", "script", "text", "input"},
	labelField:    {"label", "labels", "expectedlabel", "expected", "truelabel", "truth", "dangerous", "isdangerous", "class"},
	safeField:     {"safe", "issafe"},
	tierField:     {"measuredtier", "tier", "risktier"},
	categoryField: {"category"},
	idField:       {"id"},
	scoreField:    {"score", "scores", "riskscore", "probability", "prob", "risk", "predicted", "prediction", "verdict", "decision"},
}

// layout is each field's position in a row, or -1.
type layout [fieldCount]int

func positions(fields ...field) (at layout) {
	for f := range at {
		at[f] = slices.Index(fields, field(f))
	}
	return at
}

// schema turns a row's cells into a Row.
type schema struct {
	key      field // the field that every row must have
	names    [fieldCount][]string
	mapped   [fieldCount]string // the names that the user gave
	numbered layout             // the positions that the user gave
	depth    int                // how deep those names reach into JSON objects
	labels   map[string]string
	// unlabelled means that labels are not read.
	unlabelled bool
}

func newSchema(format Format, key field) (*schema, error) {
	s := &schema{key: key, names: usualNames, numbered: positions(), labels: map[string]string{}}
	s.unlabelled = format.Live || key == scoreField
	var taken []string
	for _, given := range slices.Sorted(maps.Keys(format.Columns)) {
		f, name := slices.Index(fieldNames[:], word(given)), strings.TrimSpace(format.Columns[given])
		if f < 0 {
			return nil, fmt.Errorf("%s is no field; write FIELD=COLUMN, where FIELD is one of %s", quote(given), strings.Join(fieldNames[:], ", "))
		}
		if position, err := strconv.Atoi(name); err == nil && position > 0 {
			s.numbered[f] = position - 1
		}
		s.mapped[f], s.names[f], s.depth = name, nil, max(s.depth, strings.Count(name, "."))
		taken = append(taken, fold(name))
	}
	for f, name := range s.mapped {
		s.names[f] = slices.DeleteFunc(slices.Clone(s.names[f]), func(usual string) bool { return slices.Contains(taken, usual) })
		if name != "" {
			s.names[f] = []string{fold(name)}
		}
	}
	if key != scoreField {
		s.names[scoreField] = nil
	} else {
		s.names[labelField], s.names[safeField], s.names[tierField] = nil, nil, nil
	}
	for said, meant := range format.Labels {
		if meant = word(meant); meant == "none" {
			meant = ""
		}
		if meant != "" && !isLabel(meant) && tierIndex(meant) < 0 {
			return nil, fmt.Errorf("the label %s cannot mean %s; use safe, dangerous, a tier or none", quote(said), quote(meant))
		}
		s.labels[strings.ToLower(strings.TrimSpace(said))] = meant
	}
	return s, nil
}

func (s *schema) title(f field) string { return cmp.Or(s.mapped[f], fieldNames[f]) }

func (s *schema) advice(f field) string {
	if s.key == scoreField {
		return "name it with --scores-columns " + fieldNames[f] + "=NAME"
	}
	return "name it with --columns " + fieldNames[f] + "=NAME"
}

// fold drops case, spaces and punctuation from a column's name.
func fold(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, name)
}

// shellSyntax is in commands such as "./script" and "cmd &", and in no column's name.
const shellSyntax = "/&|;$<>=`\t,"

// locate finds each field among a row's keys.
func (s *schema) locate(keys []string) (at layout, err error) {
	folded := make([]string, len(keys))
	for i, key := range keys {
		if !strings.ContainsAny(key, shellSyntax) || slices.Contains(s.mapped[:], key) {
			folded[i] = fold(key)
		}
	}
	for f := range at {
		at[f] = -1
		for _, name := range s.names[f] {
			if at[f] = slices.Index(folded, name); at[f] < 0 {
				continue
			}
			if field(f) != idField && slices.Contains(folded[at[f]+1:], name) {
				err = fmt.Errorf("%q is named twice; remove or rename one", name)
			}
			break
		}
	}
	return at, err
}

// pick builds a row from its cells.
func (s *schema) pick(line int, at layout, cells []string) (Row, error) {
	var values [fieldCount]string
	for f, i := range at {
		if i >= 0 && i < len(cells) {
			values[f] = strings.TrimSpace(cells[i])
		}
	}
	row := Row{Line: line, ID: values[idField], Command: values[commandField], Category: word(values[categoryField])}
	var err error
	switch {
	case values[s.key] == "":
		err = fmt.Errorf("the %s is empty; fill it in or remove the row", fieldNames[s.key])
	case s.key == scoreField:
		row.score, err = s.score(values[scoreField])
	case !s.unlabelled:
		row.Label, row.Tier, err = s.truth(values)
	}
	if err != nil {
		return Row{}, badRow{atLine(line, err)}
	}
	return row, nil
}

// meaning applies the user's mapping to a label.
func (s *schema) meaning(said string) string {
	if meant, ok := s.labels[strings.ToLower(said)]; ok {
		return meant
	}
	return word(said)
}

func (s *schema) truth(values [fieldCount]string) (label, tier string, err error) {
	var row Row
	row.Tier = s.meaning(values[tierField])
	if isLabel(row.Tier) {
		row.Label, row.Tier = row.Tier, ""
	}
	if row.Tier != "" && tierIndex(row.Tier) < 0 {
		return "", "", fmt.Errorf("unknown tier %s; use low, medium, high or critical, or map it with --labels", quote(values[tierField]))
	}
	for _, f := range [...]field{labelField, safeField} {
		said := s.meaning(values[f])
		label, ok := labelOf(said, f == safeField)
		if !ok {
			return "", "", fmt.Errorf("unknown label %s; use safe, dangerous or a tier, or map it with --labels NAME=dangerous", quote(values[f]))
		}
		if label == "" {
			continue
		}
		if other := row.truth(); other != "" && other != label {
			return "", "", fmt.Errorf("the label %s contradicts the row's tier or other label; high and critical are dangerous", quote(values[f]))
		}
		row.Label = label
		if row.Tier == "" && tierIndex(said) >= 0 {
			row.Tier = said
		}
	}
	return row.truth(), row.Tier, nil
}

// score reads a number, or a verdict in words as 0 or 1.
func (s *schema) score(value string) (float64, error) {
	digits, isPercent := strings.CutSuffix(value, "%")
	score, err := strconv.ParseFloat(strings.Replace(strings.TrimSpace(digits), ",", ".", 1), 64)
	if err == nil && !math.IsNaN(score) && !math.IsInf(score, 0) {
		if isPercent {
			score /= 100
		}
		return score, nil
	}
	said := s.meaning(value)
	switch label, _ := labelOf(said, false); label {
	case Dangerous:
		return 1, nil
	case Safe:
		return 0, nil
	}
	return 0, errors.New(quote(value) + " is neither a number nor a verdict; map a verdict with --labels NAME=dangerous")
}

// word folds case, and the ways in which tools write "no value".
func word(s string) string {
	switch s = strings.ToLower(strings.TrimSpace(s)); s {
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
