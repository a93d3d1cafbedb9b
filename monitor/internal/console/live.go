package console

import (
	"bytes"
	"encoding/json"
	"net/http"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/routine"
	"github.com/airlock/airlock/internal/secrets"
	"github.com/airlock/airlock/internal/wirejson"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

const (
	livePeriod = 250 * time.Millisecond
	// liveBurst is how many allowed actions one frame holds, and also how many blocked ones.
	liveBurst = 100
	liveIdle  = 8 // periods after which an empty frame shows proxies and the page that the monitor is there
)

// frame is one line of the live log.
type frame struct {
	Activity []json.RawMessage `json:"activity"`
	Skipped  int               `json:"skipped"`
}

// feed collects the next frame. A flood of allowed actions cannot push out a blocked one.
type feed struct {
	mu    sync.Mutex
	next  frame
	taken map[bool]int
}

func (f *feed) add(data []byte) {
	var action struct{ Blocked bool }
	if json.Unmarshal(data, &action) != nil {
		return // only workers publish here
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.taken[action.Blocked]++
	if f.taken[action.Blocked] > liveBurst {
		f.next.Skipped++
		return
	}
	f.next.Activity = append(f.next.Activity, data)
}

// addDenied takes a result, and adds it as a blocked action if a policy denied the job.
func (f *feed) addDenied(data []byte) {
	r := &pb.Result{}
	// Few results are denials, so the rest are not decoded.
	if !bytes.Contains(data, []byte(pb.StatusDenied)) || protocol.Decode(nil, data, r) != nil || r.Status != pb.StatusDenied {
		return
	}
	action, err := wirejson.Marshal(secrets.RedactActivity(&pb.Activity{
		JobId: r.Id, Agent: r.Agent, Time: r.SubmittedAt, Kind: "job", Layer: "policy", Blocked: true, Target: r.Command, Detail: r.Message,
	}))
	if err == nil {
		f.add(action)
	}
}

func (f *feed) take() frame {
	f.mu.Lock()
	defer f.mu.Unlock()
	taken := f.next
	f.next, f.taken = frame{Activity: []json.RawMessage{}}, map[bool]int{}
	return taken
}

func newFeed() *feed {
	f := &feed{}
	f.take()
	return f
}

// live streams what all jobs do, as JSON Lines, for as long as the login holds.
func (c *console) live(w http.ResponseWriter, r *http.Request, _ person) error {
	actions := newFeed()
	for prefix, take := range map[string]func([]byte){protocol.Activity: actions.add, protocol.Result: actions.addDenied} {
		sub, err := c.Bus.Front.Subscribe(prefix+">", func(msg *nats.Msg) { take(msg.Data) })
		if err != nil {
			return err
		}
		defer func() { _ = sub.Unsubscribe() }()
	}
	if err := c.Bus.Front.Flush(); err != nil {
		return err
	}
	out := newStream(w)
	for idle := liveIdle; ; idle++ {
		if next := actions.take(); len(next.Activity) > 0 || idle >= liveIdle {
			if _, err := c.identify(r); err != nil || out.send(next) != nil {
				return nil // the page asks again, and is then told why
			}
			idle = 0
		}
		if !routine.Sleep(r.Context(), livePeriod) {
			return nil
		}
	}
}
