// Command airlock-guest is the first process of every sandbox. Airlock starts
// it; it is of no use by hand. Build it with CGO_ENABLED=0.
package main

import "github.com/airlock/airlock/worker/guestmain"

func main() { guestmain.Main() }
