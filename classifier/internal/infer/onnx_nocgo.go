//go:build !cgo

package infer

import "errors"

var errNoCgo = errors.New("this build of Airlock cannot run the model, because ONNX Runtime needs cgo; build it with CGO_ENABLED=1 and a C compiler")

// Load always fails in this build.
func Load(string) error { return errNoCgo }

// Session cannot be made in this build.
type Session struct{}

// New always fails in this build.
func New([]byte, string) (*Session, error) { return nil, errNoCgo }

// Run always fails in this build.
func (*Session) Run([]int32, int, []float32) error { return errNoCgo }

// Close has nothing to free in this build.
func (*Session) Close() {}

// TextSession cannot be made in this build.
type TextSession struct{ TextShape }

// NewText always fails in this build.
func NewText([]byte, string) (*TextSession, error) { return nil, errNoCgo }

// Run always fails in this build.
func (*TextSession) Run(_, _ []int64, _ int) ([]float32, error) { return nil, errNoCgo }

// Close has nothing to free in this build.
func (*TextSession) Close() {}
