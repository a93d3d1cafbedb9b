package monitor

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// recordRefusal puts it on record if a user tried to decide on a job, and was refused.
func (m *monitor) recordRefusal(user string, c call, err error) {
	refusal, row := protocol.AsRefusal(err), rowOf(c.verb)
	decides := c.verb == protocol.VerbApprove || row.serve != nil && row.who == reviewers && refusal.GetCode() == pb.CodeForbidden
	if refusal == nil || refusal.Code == pb.CodeUnavailable || !decides {
		return
	}
	m.Jobs.CountAdmin(&record.Admin{
		Actor: user, Action: record.ApprovalRefused, Subject: text.Clip(strings.ToUpper(cmp.Or(c.Id, strings.Join(c.Ids, " "))), 256),
		Detail: fmt.Sprintf("%s, %s: %s", c.verb, refusal.Code, refusal.Message),
	}, user)
}

// tooManyCalls returns the refusal for a user at maxCalls, and counts it.
func (m *monitor) tooManyCalls(user string) error {
	refusal := protocol.Retryable(pb.CodeRateLimited, time.Second, "%s has %d requests in progress, which is the limit", user, maxCalls)
	m.group.Go(func() {
		m.Jobs.CountAdmin(&record.Admin{Actor: user, Action: record.RateLimited, Subject: user, Detail: refusal.Message}, user)
	})
	return refusal
}
