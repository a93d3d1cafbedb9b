// Package bus is how Airlock uses NATS: its subjects, its two accounts, and
// the encoding of what travels on them.
//
// Users land in the front account and reach only the airlock.v1 subjects. The
// stages talk to each other in the core account. They are apart because NATS
// does not check a reply subject: in one account, an agent could make the
// server write into the event log by naming it as its reply.
package bus

import (
	"regexp"
	"strings"
)

// Prefixes of the front account's subjects. The user's name follows each.
const (
	Run      = "airlock.v1.run."
	Submit   = "airlock.v1.submit."
	Result   = "airlock.v1.result."
	Output   = "airlock.v1.output."
	Activity = "airlock.v1.activity."
	Job      = "airlock.v1.job."
)

// Headers of a message of live output.
const (
	HeaderStream = "Airlock-Stream"
	HeaderOffset = "Airlock-Offset"
)

// Report is the core subject on which workers hand runs to monitors.
const Report = "airlock.report"

// PoolReads is the core subject on which any worker of a pool serves its files.
func PoolReads(pool string) string { return "airlock.read." + pool }

// InboxPrefix is the only prefix under which a user may ask for replies.
func InboxPrefix(user string) string { return "_INBOX_" + user }

// OwnsReply reports whether reply lies in the user's inbox.
func OwnsReply(user, reply string) bool { return strings.HasPrefix(reply, InboxPrefix(user)+".") }

var name = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]*$`)

// NameRule describes ValidName to people.
const NameRule = "1 to 64 letters, digits, '-' or '_', starting with a letter or digit"

// ValidName reports whether s can stand in a subject and in a file name.
func ValidName(s string) bool { return len(s) <= 64 && name.MatchString(s) }

// ReloadModel is the core subject that makes producers look at the registry's
// model. Each answers with its problem, or with nothing.
const ReloadModel = "airlock.model.reload"

// Revoked is the core subject that names a user who has just been revoked. An
// embedded server then closes that user's connections.
const Revoked = "airlock.revoked"
