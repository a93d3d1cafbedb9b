// Package protocol is what Airlock and its clients agree on besides the
// messages: subjects, names, refusals, paging and the encoding.
package protocol

import (
	"regexp"
	"strings"
)

// Prefixes of the subjects that users reach. The user's name follows each.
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

// InboxPrefix is the only prefix under which a user may ask for replies.
func InboxPrefix(user string) string { return "_INBOX_" + user }

// OwnsReply reports whether reply lies in the user's inbox.
func OwnsReply(user, reply string) bool { return strings.HasPrefix(reply, InboxPrefix(user)+".") }

var name = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]*$`)

// NameRule describes ValidName to people.
const NameRule = "1 to 64 letters, digits, '-' or '_', starting with a letter or digit"

// ValidName reports whether s can stand in a subject and in a file name.
func ValidName(s string) bool { return len(s) <= 64 && name.MatchString(s) }

// Caller is the subject to which a client subscribes while it still wants its attached jobs to run.
func Caller(agent, token string) string { return InboxPrefix(agent) + ".caller." + token }
