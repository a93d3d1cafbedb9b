// Package network is the model as data: its weights, and their ONNX file.
//
// A row's feature vectors are summed and pass through two rectified layers. The
// outputs are three logits, for a tier of at least medium, at least high and
// critical, then one for each category.
package network

import (
	"slices"

	"github.com/airlock/airlock/classifier/internal/feature"
)

// The network's shape.
const (
	Width   = 32 // of a feature's vector
	Hidden  = 32
	Steps   = 3 // between the four tiers
	Outputs = Steps + len(Categories)
)

// Tiers and Categories name the outputs, in order.
var (
	Tiers      = [...]string{"low", "medium", "high", "critical"}
	Categories = [...]string{"read", "files", "git", "disk", "system", "process", "permissions", "secrets", "exfiltration", "messaging",
		"payments", "remote_code", "packages", "containers", "kubernetes", "cloud", "infrastructure", "database", "build", "network"}
)

// Indexes in Tiers.
const (
	Low = iota
	Medium
	High
	Critical
)

// Dense is the weights that every row passes through.
type Dense struct {
	Bias0 [Width]float32
	W1    [Hidden][Width]float32
	Bias1 [Hidden]float32
	W2    [Outputs][Hidden]float32
	Bias2 [Outputs]float32
}

// Weights is a whole model.
type Weights struct {
	// Features[i] has the vector Vectors[i+1]. Vector 0 is zero, and pads rows.
	Features []feature.ID
	Vectors  [][Width]float32
	Dense
	// Temperature divides the tier logits, which calibrates the score.
	Temperature float32
	// Notes says what the model was trained on.
	Notes string
}

// Index maps features to their vectors' positions.
type Index map[feature.ID]int32

// NewIndex indexes a model's features.
func NewIndex(features []feature.ID) Index {
	index := make(Index, len(features))
	for i, id := range features {
		index[id] = int32(i + 1)
	}
	return index
}

// Append adds the positions of a row's features that the model knows.
func (x Index) Append(to []int32, row feature.Row) []int32 {
	to = slices.Grow(to, len(row.IDs)+1)
	for _, id := range row.IDs {
		if i := x[id]; i != 0 {
			to = append(to, i)
		}
	}
	if i := x[row.Exact]; i != 0 {
		to = append(to, i)
	}
	return to
}
