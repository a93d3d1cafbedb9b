package capture

import (
	"slices"
	"strings"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Budgets in bytes. Blocked attempts have their own, so that a job cannot hide
// one behind a flood of harmless activity.
const (
	// recordBudget is what one run may put on record.
	recordBudget = 32 << 20
	// checkBudget is what is kept, once recorded, for the harm checks.
	checkBudget = 2 << 20
	maxText     = 4 << 10
	maxArgs     = 16 << 10
)

// The first targets of each topic pass both budgets, so that a flood of one
// blocked thing cannot hide another from the record or the harm checks.
const (
	firstTargets = 64
	firstBytes   = 32 << 10
)

// topic is what the harm checks tell events apart by. No part of it is text
// that a job chooses, so the policy bounds their number.
type topic struct {
	blocked           bool
	kind, layer, rule string
}

func topicOf(a *pb.Activity) topic {
	t := topic{blocked: a.Blocked, kind: a.Kind, layer: a.Layer}
	switch {
	case a.Layer != pb.LayerNetwork:
		t.rule = a.Detail
	case len(a.Args) > 0 && slices.Contains([]string{"POST", "PUT", "PATCH"}, a.Args[0]):
		t.rule = a.Args[0] // the proxy's details quote the job
	}
	return t
}

// firsts are a topic's events that have passed the budgets, by target.
type firsts struct {
	events map[string]*pb.Activity
	bytes  int
}

// Activity collects what a run does until it is on record.
type Activity struct {
	flushing sync.Mutex // taken before mu
	mu       sync.Mutex
	topics   map[topic]*firsts
	pending  []*pb.Activity
	kept     []*pb.Activity
	recorded int
	dropped  int64
	taken    [2]int // bytes so far, allowed and blocked
	held     [2]int // bytes in kept
}

func class(a *pb.Activity) int {
	if a.Blocked {
		return 1
	}
	return 0
}

// Add takes an event, which it makes fit for the wire. It reports false, and
// counts the event as dropped, if the run has used up its budget.
func (c *Activity) Add(a *pb.Activity) bool {
	a.Target, a.Detail = clean(a.Target), clean(a.Detail)
	for i, size := 0, 0; i < len(a.Args); i++ {
		a.Args[i] = clean(a.Args[i])
		if size += len(a.Args[i]) + 2; size > maxArgs {
			a.Args = append(a.Args[:i], "…")
			break
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	first := c.noteFirst(a)
	if c.taken[class(a)] += proto.Size(a); c.taken[class(a)] > recordBudget && !first {
		c.dropped++
		return false
	}
	c.pending = append(c.pending, a)
	return true
}

func (c *Activity) noteFirst(a *pb.Activity) bool {
	if c.topics == nil {
		c.topics = map[topic]*firsts{}
	}
	f := c.topics[topicOf(a)]
	if f == nil {
		f = &firsts{events: map[string]*pb.Activity{}}
		c.topics[topicOf(a)] = f
	}
	if f.events[a.Target] != nil || len(f.events) >= firstTargets || f.bytes >= firstBytes {
		return false
	}
	f.events[a.Target], f.bytes = a, f.bytes+proto.Size(a)
	return true
}

func clean(s string) string { return strings.ToValidUTF8(text.Clip(s, maxText), "\uFFFD") }

// Flush offers the pending events to record, with the index of the first, and
// keeps those that it did not take. A call must not overlap Close.
func (c *Activity) Flush(record func(index int, batch []*pb.Activity) (taken int)) {
	c.flushing.Lock()
	defer c.flushing.Unlock()
	c.mu.Lock()
	batch := slices.Clip(c.pending)
	c.mu.Unlock()
	if len(batch) == 0 {
		return
	}
	taken := record(c.recorded, batch)
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, a := range batch[:taken] {
		if c.held[class(a)] += proto.Size(a); c.held[class(a)] <= checkBudget || c.topics[topicOf(a)].events[a.Target] == a {
			c.kept = append(c.kept, a)
		}
	}
	c.pending, c.recorded = slices.Clone(c.pending[taken:]), c.recorded+taken
}

// Close returns the events for the report, how many of them are on record
// already, and how many were dropped.
func (c *Activity) Close() (events []*pb.Activity, recorded, dropped int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Concat(c.kept, c.pending), int64(len(c.kept)), c.dropped
}
