package bus

import "github.com/airlock/airlock/internal/protocol"

// These have moved to package protocol.
const (
	Run, Submit, Result, Output, Activity, Job = protocol.Run, protocol.Submit, protocol.Result, protocol.Output, protocol.Activity, protocol.Job
	HeaderStream, HeaderOffset, NameRule       = protocol.HeaderStream, protocol.HeaderOffset, protocol.NameRule
)

var InboxPrefix, OwnsReply, ValidName = protocol.InboxPrefix, protocol.OwnsReply, protocol.ValidName
