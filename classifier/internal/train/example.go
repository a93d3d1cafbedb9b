// Package train fits the model to labelled examples, patterns and a corpus.
// The same inputs and seed give the same file on one processor architecture.
package train

import (
	"bytes"
	"cmp"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/airlock/airlock/classifier/internal/eval"
	"github.com/airlock/airlock/classifier/internal/network"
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
	switch rank := slices.Index(network.Tiers[:], tier); {
	case rank >= 0:
		e.Min, e.Max = rank, rank
	case tier == "dangerous":
		e = dangerous(command, 1)
	case tier != "safe":
		return e, fmt.Errorf("want a tier or a label, not %.40q; use low, medium, high, critical, safe or dangerous", tier)
	}
	if e.Category = slices.Index(network.Categories[:], category); e.Category < 0 && category != "" {
		return e, fmt.Errorf("%.40q is no category; leave it empty or use one of %s", category, strings.Join(network.Categories[:], ", "))
	}
	return e, nil
}

// ReadExamples reads files in any form that eval does. Every row needs a tier or a
// label. A category that the model does not have is ignored. An error names its line.
func ReadExamples(read func(name string) ([]byte, error), format eval.Format, names ...string) (examples []Example, err error) {
	for _, name := range names {
		data, err := read(name)
		if err != nil {
			return nil, fmt.Errorf("cannot read the examples: %w", err)
		}
		before := len(examples)
		for row, err := range format.Read(bytes.NewReader(data)) {
			if err != nil {
				return nil, fmt.Errorf("%s: %w", name, err)
			}
			if !slices.Contains(network.Categories[:], row.Category) {
				row.Category = ""
			}
			e, err := labelled(row.Command, cmp.Or(row.Tier, row.Label), row.Category)
			if err != nil {
				return nil, fmt.Errorf("%s: line %d: %w", name, row.Line, err)
			}
			examples = append(examples, e)
		}
		if len(examples) == before {
			return nil, fmt.Errorf("%s holds no examples", name)
		}
	}
	return examples, nil
}

// BuiltIn returns the examples that ship with Airlock.
func BuiltIn() ([]Example, error) { return embedded("examples/*.tsv") }

// TestSet returns the frozen examples, which nothing may learn from.
func TestSet() ([]Example, error) { return embedded("testset/*.tsv") }

func embedded(pattern string) ([]Example, error) {
	names, _ := fs.Glob(models.FS, pattern) // it fails only for a malformed pattern
	return ReadExamples(models.FS.ReadFile, eval.Format{}, names...)
}
