// Package script serves the programs that package, measure and show Airlock. As in a shell script
// under set -e, their first failure ends them. Airlock's own code returns its errors instead.
package script

import (
	"errors"
	"fmt"
	"os"
)

type failure struct{ error }

// program is the name that Main was given.
var program string

// Main calls run. After a failed Check, run's deferred calls are made and the program exits with 1.
func Main(name string, run func()) {
	program = name
	if Try(run) != nil {
		os.Exit(1)
	}
}

// Try calls run, and returns the error of a failed Check.
func Try(run func()) (err error) {
	defer Catch(&err)
	run()
	return nil
}

// Catch, when deferred, makes a function return the error of a failed Check.
func Catch(err *error) {
	switch cause := recover().(type) {
	case nil:
	case failure:
		*err = errors.Join(*err, cause.error)
	default:
		panic(cause)
	}
}

// Check returns an error to the nearest Main, Try or Catch, which must be on the same goroutine.
func Check(err error) {
	if err == nil {
		return
	}
	if program != "" { // at once, or a deferred call that fails would hide it
		fmt.Fprintf(os.Stderr, "%s: %v\n", program, err)
	}
	panic(failure{err})
}

// Must is Check for a call that also returns a value.
func Must[T any](value T, err error) T {
	Check(err)
	return value
}
