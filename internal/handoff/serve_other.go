//go:build !linux || !cgo

package handoff

// Serve does nothing here, since no process offers its command.
func Serve(string, Handler) (refuse, end func(), err error) { return func() {}, func() {}, nil }
