// Package handoff lets the running stack do a command in the place of the process that was started for it.
//
// Starting Go's runtime and this program's packages takes longer than a job. So before that,
// "airlock hook" and "airlock run" connect to a socket in the home (offer_linux.c). The stack reads
// the command from /proc, and sends back its output and exit code. Until it takes the command, it may
// hang up, and the process then starts as usual: a handoff only ever saves time.
package handoff

import (
	"context"
	"io"
	"time"

	"github.com/airlock/airlock/internal/caller"
)

// Call is a command that a process offers to the stack. That process has the stack's program, user and view of the files.
type Call struct {
	// Process is the one that offers it, and Args are its arguments after the program.
	Process *caller.Process
	Args    []string
	// Input opens a hook's standard input, which the process can still read itself.
	// Should the process have no exit code after patience, it blocks the hook's call.
	Input func(patience time.Duration) (io.ReadCloser, error)
	// Take must succeed before any effect that may not be repeated.
	Take func() error
	// Stdout and Stderr are the process's, and fail before Take.
	Stdout, Stderr io.Writer
}

// Handler does a command, or returns without taking it. ctx ends when the process is interrupted or gone.
type Handler func(ctx context.Context, call Call) (exitCode int)
