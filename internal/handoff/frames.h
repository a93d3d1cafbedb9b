// What the two sides of a handoff agree on. Both are the same file of the program, so there are no versions.

#define HANDOFF_SOCKET "handoff.sock"

// The stack sends frames of two native uint32: one of these kinds, and a value.
enum {
	HANDOFF_STDOUT = 1, // that many bytes follow
	HANDOFF_STDERR = 2,
	HANDOFF_INPUT,      // turn standard input into a file and send a byte; block the call after that many seconds
	HANDOFF_TAKE,       // the stack does the command; before this frame, hanging up leaves it to the process
	HANDOFF_EXIT,       // exit with that code
};
