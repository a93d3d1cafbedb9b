package protocol_test

import (
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/protocol"
)

func TestOnlyTheOwnersTokenNamesASender(t *testing.T) {
	const sender = "root@höst (sudo by ann)"
	signed := protocol.SignSender(sender, "bot", "owner's")
	for name, c := range map[string]struct{ value, agent, token, want string }{
		"the owner's token":     {signed, "bot", "owner's", sender},
		"the agent's own token": {protocol.SignSender(sender, "bot", "bot's"), "bot", "owner's", ""},
		"another agent":         {signed, "other", "owner's", ""},
		"another name":          {strings.Replace(signed, "ann", "bob", 1), "bot", "owner's", ""},
		"a site with no owner":  {protocol.SignSender(sender, "bot", ""), "bot", "", ""},
		"no header":             {"", "bot", "owner's", ""},
	} {
		if got := protocol.Sender(c.value, c.agent, c.token); got != c.want {
			t.Errorf("%s: the sender is %q", name, got)
		}
	}
}
