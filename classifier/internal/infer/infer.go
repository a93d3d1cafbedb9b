// Package infer runs a model file through ONNX Runtime.
//
// A process loads one copy of the library and keeps it. A Session is safe for
// concurrent use until Close, which the caller must not race with Run.
package infer

// The devices that a session can run on.
const (
	CPU  = "cpu"
	CUDA = "cuda"
)
