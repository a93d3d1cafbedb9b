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

// TextShape is what a text classifier's graph asks of its input.
type TextShape struct {
	// Rows and Width are the batch's size and the tokens in a row, or 0 where any number will do.
	Rows, Width int
	// Masked means that it takes an attention mask, so that padding changes nothing.
	Masked bool
}
