// Package models holds the shipped model and the examples that it learned from.
// README.md is its model card.
package models

import "embed"

// Classifier is the shipped model, an ONNX file. It must not be modified.
//
//go:embed classifier.onnx
var Classifier []byte

// Examples holds examples/*.tsv and testset/*.tsv, in the form that LABELLING.md gives.
//
//go:embed examples/*.tsv testset/*.tsv
var Examples embed.FS
