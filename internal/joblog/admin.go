package joblog

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/user"
	"strconv"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

const (
	adminSubject = "airlock.events.admin"
	// countWindow is how long repeats of an event are gathered into one.
	countWindow = 10 * time.Second
	// maxCounted is how many different events of one action a window tells apart.
	maxCounted = 16
	// many replaces the names in events past maxCounted. It is not a valid user name.
	many = "(many)"
)

type actorKey struct{}

// As returns a context whose admin events are that user's.
func As(ctx context.Context, actor string) context.Context {
	return context.WithValue(ctx, actorKey{}, actor)
}

// ActorOf returns the user that As named. Without one it is the operator who runs this process, as USER@HOST.
func ActorOf(ctx context.Context) string {
	if actor, ok := ctx.Value(actorKey{}).(string); ok {
		return actor
	}
	name := strconv.Itoa(os.Getuid())
	if u, err := user.Current(); err == nil {
		name = u.Username
	}
	host, _ := os.Hostname() // the name alone will do
	if behind := os.Getenv("SUDO_USER"); behind != "" && behind != name {
		return fmt.Sprintf("%s@%s (sudo by %s)", name, host, behind)
	}
	return name + "@" + host
}

// RecordAdmin returns once the event is on disk. Call it before the effect. An empty actor is ActorOf(ctx).
func (l *Log) RecordAdmin(ctx context.Context, a *record.Admin) error {
	fit := func(s string, limit int) string { return text.Clip(strings.ToValidUTF8(s, "\uFFFD"), limit) }
	a = proto.CloneOf(a)
	if a.Actor == "" {
		a.Actor = ActorOf(ctx)
	}
	a.Actor, a.Subject, a.Detail = fit(a.Actor, 256), fit(a.Subject, 256), fit(a.Detail, 8<<10)
	data, err := proto.Marshal(&record.Event{Version: formatVersion, Time: timestamppb.Now(), Admin: a})
	if err == nil {
		ctx, cancel := context.WithTimeout(ctx, writeTimeout)
		defer cancel()
		_, err = l.bus.CoreJS.Publish(ctx, adminSubject, data)
	}
	if err != nil {
		return fmt.Errorf("record %s in the event log: %w", a.Action, err)
	}
	return nil
}

// CountAdmin is RecordAdmin for what can come in floods. The first event is recorded at once, and its repeats as one
// event in each window, with their count. Past a bound, it tells events apart only by the fields that hold the name of
// the known user, who may be "".
func (l *Log) CountAdmin(a *record.Admin, known string) { l.counter.count(a, known) }

// CountLimited counts a request that a limit turned away.
func (l *Log) CountLimited(user string, refusal *pb.Error) {
	l.CountAdmin(&record.Admin{Actor: user, Action: record.RateLimited, Subject: user, Detail: refusal.Message}, user)
}

// Close records the repeats that are still being counted.
func (l *Log) Close() { l.counter.close() }

func (l *Log) recordCounted(a *record.Admin) {
	if err := l.RecordAdmin(context.Background(), a); err != nil {
		l.log.Warn("could not record an event", "actor", a.Actor, "subject", a.Subject, "count", max(a.Count, 1), "error", err)
	}
}

type countKey struct{ actor, subject string }

// counter bounds how many events a flood writes.
type counter struct {
	window time.Duration
	record func(*record.Admin)

	mu     sync.Mutex
	open   map[string]map[countKey]*repeats // by action
	closed bool
}

type repeats struct {
	latest *record.Admin // nil while there is none
	timer  *time.Timer
}

func (c *counter) count(a *record.Admin, known string) {
	a = proto.CloneOf(a)
	c.mu.Lock()
	open := c.open[a.Action]
	if open == nil {
		open = map[countKey]*repeats{}
		c.open[a.Action] = open
	}
	if len(open) >= maxCounted && open[countKey{a.Actor, a.Subject}] == nil {
		for _, name := range []*string{&a.Actor, &a.Subject} {
			if *name != cmp.Or(known, many) {
				*name = many
			}
		}
	}
	key := countKey{a.Actor, a.Subject}
	r := open[key]
	switch {
	case c.closed:
	case r != nil:
		a.Count, r.latest = r.latest.GetCount()+1, a
		a = nil
	default:
		open[key] = &repeats{timer: time.AfterFunc(c.window, func() { c.endWindow(open, key) })}
	}
	c.mu.Unlock()
	if a != nil {
		c.record(a)
	}
}

// endWindow records the repeats and starts another window, or forgets an event that had none.
func (c *counter) endWindow(open map[countKey]*repeats, key countKey) {
	c.mu.Lock()
	r := open[key]
	latest := r.latest
	r.latest = nil
	if latest == nil {
		delete(open, key)
	} else {
		r.timer.Reset(c.window)
	}
	c.mu.Unlock()
	if latest != nil {
		c.record(latest)
	}
}

func (c *counter) close() {
	var writes sync.WaitGroup
	defer writes.Wait()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	for _, open := range c.open {
		for _, r := range open {
			if latest := r.latest; latest != nil {
				writes.Go(func() { c.record(latest) })
			}
			r.timer.Stop()
			r.latest = nil
		}
	}
}
