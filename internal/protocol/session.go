package protocol

// The verbs on a session.
const (
	// VerbEnd cancels its queued and running jobs.
	VerbEnd Verb = "end"
	// VerbConnect opens a connection to one of its ports, which VerbSend and VerbReceive then use.
	VerbConnect Verb = "connect"
	VerbSend    Verb = "send"
	VerbReceive Verb = "receive"
)

// Caller is the subject to which the sender of an attached job listens for as long as it wants the job.
func Caller(agent, token string) string { return InboxPrefix(agent) + ".caller." + token }
