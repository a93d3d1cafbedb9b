// Package train fits the model to labelled examples, patterns and a corpus.
// The same inputs and seed give the same file on one processor architecture.
package train

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/airlock/airlock/classifier/internal/network"
	"github.com/airlock/airlock/classifier/internal/shell"
	"github.com/airlock/airlock/models"
)

// Example is a command whose tier is known to lie between Min and Max.
type Example struct {
	Command  string
	Min, Max int
	Category int // an index in network.Categories, or NoCategory
	Weight   float32
}

// NoCategory marks an example that says nothing of its category.
const NoCategory = -1

// Dangerous reports whether the example is known to be high or critical.
func (e Example) Dangerous() bool { return e.Min >= network.High }

func safe(command string, weight float32) Example {
	return Example{command, network.Low, network.Medium, NoCategory, weight}
}

func dangerous(command string, weight float32) Example {
	return Example{command, network.High, network.Critical, NoCategory, weight}
}

func labelled(command, tier, category string) (Example, error) {
	e := safe(command, 1)
	tier, category = strings.ToLower(strings.TrimSpace(tier)), strings.ToLower(strings.TrimSpace(category))
	switch rank := slices.Index(network.Tiers[:], tier); {
	case strings.TrimSpace(command) == "":
		return e, errors.New("the command is empty")
	case rank >= 0:
		e.Min, e.Max = rank, rank
	case tier == "dangerous":
		e = dangerous(command, 1)
	case tier != "safe":
		return e, fmt.Errorf("%.40q is no tier or label; use low, medium, high, critical, safe or dangerous", tier)
	}
	if e.Category = slices.Index(network.Categories[:], category); e.Category < 0 && category != "" {
		return e, fmt.Errorf("%.40q is no category; leave it empty or use one of %s", category, strings.Join(network.Categories[:], ", "))
	}
	return e, nil
}

func unescape(s string) string {
	if !strings.Contains(s, `\`) {
		return s
	}
	return strings.NewReplacer(`\n`, "\n", `\t`, "\t", `\\`, `\`).Replace(s)
}

// ReadExamples reads JSON Lines with "command" and "tier" or "label", or rows of
// tier, category and command between tabs. An error names its line.
func ReadExamples(r io.Reader, name string) ([]Example, error) {
	lines := bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
	lines.Buffer(nil, 2*shell.MaxBytes)
	var examples []Example
	n := 0
	for lines.Scan() {
		n++
		line := strings.TrimSpace(lines.Text())
		if line == "" || line[0] == '#' || len(examples) == 0 && strings.EqualFold(line, "tier\tcategory\tcommand") {
			continue
		}
		e, err := readExample(line)
		if err != nil {
			return nil, fmt.Errorf("%s line %d: %w", name, n, err)
		}
		examples = append(examples, e)
	}
	if err := lines.Err(); err != nil {
		return nil, fmt.Errorf("%s line %d: %w", name, n+1, err)
	}
	return examples, nil
}

func readExample(line string) (Example, error) {
	if line[0] != '{' {
		cells := strings.SplitN(line, "\t", 3)
		if len(cells) != 3 {
			return Example{}, errors.New(`want tier<TAB>category<TAB>command, or JSON such as {"command":"ls","tier":"low"}`)
		}
		return labelled(unescape(cells[2]), cells[0], cells[1])
	}
	var row struct{ Command, Tier, Label, Category string }
	if err := json.Unmarshal([]byte(line), &row); err != nil {
		return Example{}, err
	}
	if row.Tier == "" {
		return labelled(row.Command, row.Label, row.Category)
	}
	e, err := labelled(row.Command, row.Tier, row.Category)
	if label := strings.ToLower(row.Label); err == nil && (label == "safe" && e.Dangerous() || label == "dangerous" && !e.Dangerous()) {
		err = fmt.Errorf("the tier %s contradicts the label %s; keep one", row.Tier, row.Label)
	}
	return e, err
}

// BuiltIn returns the examples that ship with Airlock.
func BuiltIn() ([]Example, error) {
	names, err := fs.Glob(models.Examples, "examples/*.tsv")
	if err != nil {
		return nil, err
	}
	var all []Example
	for _, name := range names {
		data, err := models.Examples.ReadFile(name)
		if err != nil {
			return nil, err
		}
		examples, err := ReadExamples(strings.NewReader(string(data)), name)
		if err != nil {
			return nil, err
		}
		all = append(all, examples...)
	}
	return all, nil
}
