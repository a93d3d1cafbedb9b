package wire

// The streams with which the host reaches a running command. The guest answers with one byte once it has
// found the command, and the host, if that is still the job that it means, sends an Argument. A second byte says that it is done,
// and is 0 but for Unechoed.
const (
	// Input then carries the command's input, until the host closes it.
	Input Op = iota + 96
	// Resize has the terminal's columns and rows.
	Resize
	// Signal has a signal's number, for all of the job's processes.
	Signal
	// Unechoed is answered with 1 if the terminal reads whole lines and does not show them.
	Unechoed
)

// Argument is sent in big-endian order.
type Argument [2]uint16

// Window is a terminal's size, in characters.
type Window struct{ Columns, Rows uint16 }
