// Package script serves the programs that package, measure and show Airlock. As in a shell script
// under set -e, their first failure ends them. Airlock's own code returns its errors instead.
package script

import (
	"fmt"
	"os"
)

type failure struct{}

var program string

// Main calls run. After a failed Check, run's deferred calls are made and the program exits with 1.
func Main(name string, run func()) {
	program = name
	defer func() {
		if cause := recover(); cause == (failure{}) {
			os.Exit(1)
		} else if cause != nil {
			panic(cause)
		}
	}()
	run()
}

// Check ends the program at an error. Only the goroutine of Main may call it.
func Check(err error) {
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", program, err)
		panic(failure{})
	}
}

// Must is Check for a call that also returns a value.
func Must[T any](value T, err error) T {
	Check(err)
	return value
}
