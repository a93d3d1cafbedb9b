//go:build !linux

package show

import "io"

// dropInput has nothing to do: `run` prompts only the owner of a stack, which needs Linux.
func dropInput(io.Reader) {}
