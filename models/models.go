// Package models holds the shipped model and the examples that it learned from.
// README.md is its model card.
package models

import "embed"

// FS holds classifier.onnx, and examples/*.tsv and testset/*.tsv in the form that LABELLING.md gives.
//
//go:embed classifier.onnx examples/*.tsv testset/*.tsv
var FS embed.FS
