// Package guestmain is the way from cmd/airlock-guest into the worker's
// internal guest. It is apart from package worker to keep that program small.
package guestmain

import (
	"fmt"
	"os"
	"runtime"

	"github.com/airlock/airlock/worker/internal/guest"
)

// The main thread cannot exit, so it must never be the one that enters a job's namespaces.
func init() { runtime.LockOSThread() }

// Main serves the host until it hangs up, and exits.
func Main() {
	done := make(chan error)
	go func() { done <- guest.Serve() }()
	if err := <-done; err != nil {
		fmt.Fprintln(os.Stderr, "airlock-guest:", err)
		os.Exit(1)
	}
	os.Exit(0)
}
