package registry

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

const (
	frontSessionPrefix = prefix + "sandbox." // then the agent and the id
	watcherPrefix      = prefix + "watcher." // then the session's id and the watcher's
)

// FrontSession is a session that was made through the HTTP front, which E2B's clients call a sandbox. Its ID is the session's name.
type FrontSession struct {
	ID    string `json:"id"`
	Agent string `json:"agent"`
	// Image is "" for none.
	Image     string            `json:"image,omitempty"`
	Metadata  map[string]string `json:"metadata,omitempty"`
	Env       map[string]string `json:"env,omitempty"`
	StartedAt time.Time         `json:"started_at"`
	EndAt     time.Time         `json:"end_at"`
	// PublicPorts and Internet are nil unless its maker chose.
	PublicPorts *bool `json:"public_ports,omitempty"`
	Internet    *bool `json:"internet,omitempty"`
	// Ended says that its end is on record, and that only its removal is left.
	Ended bool `json:"ended,omitempty"`
}

// Live reports whether the session exists, and has neither been ended nor timed out.
func (s FrontSession) Live(now time.Time) bool { return !s.Ended && now.Before(s.EndAt) }

func (s FrontSession) subject() string { return frontSessionPrefix + s.Agent + "." + s.ID }

// FrontSession returns the session with that id, or the zero one.
func (r *Registry) FrontSession(ctx context.Context, id string) (FrontSession, error) {
	if !protocol.ValidName(id) {
		return FrontSession{}, nil
	}
	s, _, err := read[FrontSession](ctx, r.stream, frontSessionPrefix+"*."+id)
	return s, err
}

// FrontSessionIDs lists an agent's front sessions or, for "", everyone's. Some may have ended.
func (r *Registry) FrontSessionIDs(ctx context.Context, agent string) ([]string, error) {
	ids, err := r.namesUnder(ctx, frontSessionPrefix+cmp.Or(agent, "*")+".")
	if err != nil {
		return nil, fmt.Errorf("list the sandboxes: %w", err)
	}
	for i, name := range ids {
		ids[i] = name[strings.LastIndex(name, ".")+1:]
	}
	return ids, nil
}

// AddFrontSession stores and records a session, unless its agent would then have more than the bound.
func (r *Registry) AddFrontSession(ctx context.Context, s FrontSession, bound int) error {
	// It is counted once it is stored, so that racing producers cannot pass the bound together.
	if _, err := update(ctx, r, r.stream, s.subject(), func(stored *FrontSession) error { *stored = s; return nil }); err != nil {
		return err
	}
	ids, err := r.FrontSessionIDs(ctx, s.Agent)
	if err == nil && len(ids) > bound {
		err = protocol.Refusal(pb.CodeBacklogFull, "%s has %d sandboxes, which is the limit (api.agent_sandboxes); kill one", s.Agent, bound)
	}
	if err == nil {
		detail := fmt.Sprintf("until %s, image %s", s.EndAt.UTC().Format(time.RFC3339), cmp.Or(s.Image, "none"))
		err = r.events.RecordAdmin(ctx, &record.Admin{Actor: s.Agent, Action: record.SandboxCreate, Subject: s.ID, Detail: detail})
	}
	if err != nil {
		_ = r.RemoveFrontSession(context.WithoutCancel(ctx), s) // or it goes at its time-out
	}
	return err
}

// NoFrontSession refuses a call on a session that is not a live one of the caller's.
func NoFrontSession(id string) error {
	return protocol.Refusal(pb.CodeNotFound, "there is no sandbox %.80q", id)
}

// MoveFrontSessionEnd puts off the end of a live session or, with maySooner, brings it forward too. It returns the session as it then is.
func (r *Registry) MoveFrontSessionEnd(ctx context.Context, s FrontSession, end time.Time, maySooner bool) (FrontSession, error) {
	return update(ctx, r, r.stream, s.subject(), func(stored *FrontSession) error {
		if !stored.Live(time.Now()) {
			return NoFrontSession(s.ID)
		}
		if maySooner || end.After(stored.EndAt) {
			stored.EndAt = end
		}
		return nil
	})
}

// EndFrontSession records a session's end once. Unless its agent kills it, its time must be up. It returns the session as it then is.
func (r *Registry) EndFrontSession(ctx context.Context, s FrontSession, killed bool) (FrontSession, error) {
	return updateRecorded(ctx, r, s.subject(), func(stored *FrontSession) (*record.Admin, error) {
		if stored.ID == "" || stored.Ended || !killed && stored.Live(time.Now()) {
			return nil, errKeep
		}
		stored.Ended = true
		why := "timed out"
		if killed {
			why = "killed"
		}
		return &record.Admin{Actor: s.Agent, Action: record.SandboxEnd, Subject: s.ID, Detail: why}, nil
	})
}

// RemoveFrontSession forgets a session and its watchers.
func (r *Registry) RemoveFrontSession(ctx context.Context, s FrontSession) error {
	if err := r.purge(ctx, watcherPrefix+s.ID+".*"); err != nil {
		return err
	}
	return r.purge(ctx, s.subject())
}

func (r *Registry) purge(ctx context.Context, subject string) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return r.stream.Purge(ctx, jetstream.WithPurgeSubject(subject))
}

// Watcher is a directory of a session that a client polls for changes.
type Watcher struct {
	Path      string `json:"path"`
	Recursive bool   `json:"recursive,omitempty"`
	Entries   bool   `json:"entries,omitempty"`
	// Seen has what each name looked like at the last poll.
	Seen map[string]Look `json:"seen"`
}

// Look holds the attributes of a file by which a change is noticed.
type Look struct {
	Kind     string `json:"kind"`
	Size     int64  `json:"size"`
	Mode     uint32 `json:"mode"`
	Modified int64  `json:"modified"`
}

// Watchers lists the ids of a session's watchers.
func (r *Registry) Watchers(ctx context.Context, session string) ([]string, error) {
	return r.namesUnder(ctx, watcherPrefix+session+".")
}

// ChangeWatcher changes a watcher, which is the zero one if it is new. The function reports whether it changed anything.
func (r *Registry) ChangeWatcher(ctx context.Context, session, id string, change func(*Watcher) (bool, error)) error {
	if err := checkName(id); err != nil {
		return err
	}
	_, err := update(ctx, r, r.stream, watcherPrefix+session+"."+id, func(w *Watcher) error {
		changed, err := change(w)
		if err == nil && !changed {
			return errKeep
		}
		return err
	})
	return err
}

// RemoveWatcher forgets a watcher.
func (r *Registry) RemoveWatcher(ctx context.Context, session, id string) error {
	if err := checkName(id); err != nil {
		return err
	}
	return r.purge(ctx, watcherPrefix+session+"."+id)
}
