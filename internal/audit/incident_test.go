package audit

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/tabular"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func administered(at time.Time, a *record.Admin) *record.Event {
	return &record.Event{Version: 1, Time: timestamppb.New(at), Admin: a}
}

// An operator loosens a policy, a job that was held yesterday gets through, and the policy is put back.
func testIncident(t *testing.T, l *ledger) {
	ctx, now := t.Context(), time.Now()
	ago := func(hours time.Duration) time.Time { return now.Add(-hours * time.Hour) }
	policy := func(at time.Time, version, text string) *record.Event {
		return administered(at, &record.Admin{Actor: "eve@host", Action: record.PolicyAdd, Subject: "bot", PolicyVersion: version, Policy: []byte(text)})
	}
	held, other := applied("AB1", ago(24)), applied("AB2", ago(20))
	held.Job.Result.Session, held.Job.Result.Tier = new("s"), "medium"
	held.Job.NetworkTier, held.Job.NetworkGate, held.Job.NetworkApprovers = "critical", "two", []string{"ann", "owner"}
	passed := proto.CloneOf(held)
	held.Decisions, held.Job.Result.Status = nil, pb.StatusAwaitingApproval
	passed.Time, passed.Activity, passed.Changes, passed.Findings = timestamppb.New(ago(2)), nil, nil, nil
	passed.Job.Result.Approval = &pb.Approval{Gate: "one", Approvers: []string{"owner"}}
	other.Agent = "other"
	l.write(t, held, other, policy(ago(3), "aaaa01", `{"loose":true}`), passed, policy(ago(1), "aaaa02", `{}`))
	l.wantProblems(t)

	lately, bot := Span{Since: ago(4)}, Whose{Agent: "bot"}
	for _, c := range []struct {
		Question
		column, want string
	}{
		{Question{Name: "timeline", Whose: bot, Span: lately}, "what", "policy_add approve completed policy_add"},
		{Question{Name: "timeline", Whose: bot, Limit: 2}, "what", "completed policy_add"},
		{Question{Name: "timeline", Subject: "s", Span: Span{Until: ago(10)}}, "session", "s s s s s"},
		{Question{Name: "timeline", Whose: Whose{Job: "ab2"}, Limit: 2}, "job_id", "AB2 AB2"},
		{Question{Name: "timeline", Whose: Whose{Agent: "' OR 1 --"}}, "what", ""},
		{Question{Name: "admin", Whose: bot, Span: Span{Until: ago(2)}}, "actor", "eve@host"},
		{Question{Name: "who", Subject: "/w/d", Span: lately}, "job_id", "AB1"},
		{Question{Name: "who", Subject: "/w/d", Span: Span{ago(22), ago(3)}}, "job_id", "AB2"},
		{Question{Name: "who", Subject: "/w/d", Whose: Whose{Agent: "other"}}, "job_id", "AB2"},
		{Question{Name: "blocked", Whose: bot}, "job_id", "AB1"},
		{Question{Name: "spend", Whose: bot}, "agent", "bot"},
		{Question{Name: "disagreements", Whose: Whose{Job: "AB2"}}, "id", "AB2"},
		{Question{Name: "examples", Whose: Whose{Agent: "nobody"}}, "command", ""},
		{Question{Name: "waiting", Whose: Whose{Agent: "nobody"}}, "tier", ""},
		{Question{Name: "story", Subject: "AB1", Span: lately}, "what", "approve completed"},
	} {
		got := &oneColumn{name: c.column}
		if err := l.Ask(ctx, c.Question, got); err != nil || strings.Join(got.values, " ") != c.want {
			t.Errorf("%+v: want %q, got %q, %v", c.Question, c.want, got.values, err)
		}
	}
	export, err := Export("jobs", lately, Whose{})
	check(t, err)
	if got := l.json(t, "SELECT id, tier, gate, approvers FROM ("+export+")"); got != `{"id":"AB1","tier":"critical","gate":"two","approvers":["ann","owner"]}` {
		t.Errorf("the export has %s", got)
	}
	if id, err := l.JobID(ctx, Whose{Job: "ab"}); err == nil || !strings.Contains(err.Error(), "several") {
		t.Errorf("a prefix of two ids gave %q, %v", id, err)
	}
	if text, err := l.Policy(ctx, "AAAA01"); text != `{"loose":true}` || err != nil {
		t.Errorf("the policy reads %q, %v", text, err)
	}

	l.exec(t, "ALTER TABLE admin_events_stored DELETE WHERE sequence = 3 SETTINGS mutations_sync = 1")
	l.exec(t, "ALTER TABLE admin_events_stored UPDATE actor = 'ann@host' WHERE 1 SETTINGS mutations_sync = 1")
	l.exec(t, "ALTER TABLE policies_stored DELETE WHERE version = 'aaaa01' SETTINGS mutations_sync = 1")
	l.exec(t, "ALTER TABLE policies_stored UPDATE text = '[]' WHERE 1 SETTINGS mutations_sync = 1")
	l.wantProblems(t, "missing admin_events  3", "changed admin_events  5", "missing policies  3", "changed policies  0")
}

type oneColumn struct {
	name   string
	index  int
	values []string
}

func (c *oneColumn) Columns(names []string) error { c.index = slices.Index(names, c.name); return nil }
func (c *oneColumn) Flush() error                 { return nil }
func (c *oneColumn) Row(values []any) error {
	c.values = append(c.values, tabular.Text(values[c.index]))
	return nil
}

func testTail(t *testing.T, l *ledger) {
	month := func(m time.Month) time.Time { return time.Date(2025, m, 15, 0, 0, 0, 0, time.UTC) }
	tail := func(after Position, want ...uint64) Page {
		t.Helper()
		page, err := l.Tail(t.Context(), after)
		check(t, err)
		var got []uint64
		for _, event := range page.Events {
			at, err := ParseCursor(event.Cursor)
			check(t, err)
			got = append(got, at.Sequence)
		}
		if !slices.Equal(got, want) {
			t.Fatalf("after %s: want %d, got %+v", after, want, page)
		}
		return page
	}
	tail(Position{})
	events := []*record.Event{
		applied("A", month(1)), administered(month(1), &record.Admin{Actor: "eve@host", Action: record.UserAdd, Subject: "bot"}),
		applied("B", month(2)), applied("C", month(2)),
	}
	l.write(t, events...)
	for i, event := range tail(Position{}, 1, 2, 3, 4).Events {
		data, err := proto.Marshal(events[i])
		check(t, err)
		want, err := Describe(Entry{Log: 7, Sequence: uint64(i + 1), Time: events[i].Time.AsTime(), Data: data})
		if err != nil || !reflect.DeepEqual(event, want) || len(event.Changes) != len(events[i].Changes) || event.Action != events[i].GetAdmin().GetAction() {
			t.Errorf("want %+v, got %+v, %v", want, event, err)
		}
	}

	// One monitor overtakes another.
	l.at.Sequence = 5
	l.write(t, applied("E", month(2)))
	page := tail(Position{7, 2}, 3, 4)
	if page = tail(page.Next); page.Gap == nil || *page.Gap != (Position{7, 5}) {
		t.Errorf("the gap is %v", page.Gap)
	}
	l.at.Sequence = 4
	l.write(t, applied("D", month(2)))
	page = tail(page.Next, 5, 6)

	// NATS has lost its store, and counts from 1 again.
	l.at, l.previous = Position{Log: 8}, nil
	defer func() { l.at.Log = 7 }()
	l.write(t, applied("F", month(3)))
	tail(tail(page.Next, 1).Next)

	check(t, l.Expire(t.Context(), month(2)))
	if !tail(Position{7, 1}, 3, 4, 5, 6).Skipped || tail(Position{7, 2}, 3, 4, 5, 6).Skipped {
		t.Error("a reader must be told of the events that expired before it read them, and only of those")
	}
	if _, err := l.Tail(t.Context(), Position{7, 99}); !errors.Is(err, ErrCursor) {
		t.Errorf("a cursor past the end gave %v", err)
	}
}
