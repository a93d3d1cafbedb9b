package monitor

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/internal/audit"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/registry"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

const (
	searchTimeout = 30 * time.Second
	defaultPage   = 100
	maxPage       = 1000
)

var searchableStatuses = []string{
	pb.StatusQueued, pb.StatusRunning, pb.StatusAwaitingApproval, pb.StatusCompleted, pb.StatusDenied, pb.StatusRejected,
	pb.StatusExpired, pb.StatusLimitExceeded, pb.StatusCanceled, pb.StatusInterrupted, pb.StatusFailed, pb.StatusInvalid,
	pb.ChangeNone, pb.ChangeHeld, pb.ChangeApproved, pb.ChangeApplied, pb.ChangeDiscarded, pb.ChangeConflict, pb.ChangeUndone,
}

// caughtUp waits until the audit has every event that the log has now.
func (m *monitor) caughtUp(ctx context.Context) error {
	if m.record == nil {
		return protocol.Refusal(pb.CodeUnavailable, "this monitor has no audit to find jobs in; set clickhouse.url")
	}
	if err := m.record.Ping(ctx); err != nil {
		return err
	}
	feed, err := audit.OpenFeed(ctx, m.Bus.CoreJS)
	if err != nil {
		return err
	}
	return feed.CatchUp(ctx)
}

func checkSearch(q *pb.Search) error {
	switch {
	case proto.Size(q) > 16<<10:
		return protocol.Refusal(pb.CodeTooLarge, "a search has at most 16 KiB")
	case q.Status != "" && !slices.Contains(searchableStatuses, q.Status):
		return protocol.Refusal(pb.CodeInvalidRequest, "there is no status %.40q; there are %s", q.Status, strings.Join(searchableStatuses, ", "))
	case q.Limit < 0 || q.Limit > maxPage:
		return protocol.Refusal(pb.CodeInvalidRequest, "limit is %d; a page has 1 to %d jobs", q.Limit, maxPage)
	}
	return nil
}

// search serves jobs. It reads the audit, which has all of them, so their text is redacted.
func (m *monitor) search(ctx context.Context, c call) (proto.Message, error) {
	q := cmp.Or(c.Search, &pb.Search{})
	if err := checkSearch(q); err != nil {
		return nil, err
	}
	if c.user.Role == registry.Agent {
		q.Agent = cmp.Or(q.Agent, c.user.Name)
		if q.Agent != c.user.Name {
			return nil, protocol.Refusal(pb.CodeForbidden, "%s is an agent, and can list only its own jobs", c.user.Name)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, searchTimeout)
	defer cancel()
	if err := m.caughtUp(ctx); err != nil {
		return nil, err
	}
	jobs, more, err := m.record.Search(ctx, q, int(cmp.Or(q.Limit, defaultPage)))
	if err != nil {
		return nil, err
	}
	page := protocol.Fitting(jobs)
	list := &pb.JobList{Jobs: page, Total: int64(len(page))}
	if more || len(page) < len(jobs) {
		list.Next = &page[len(page)-1].Id
	}
	return list, nil
}
