package e2b

import (
	"context"
	"time"

	"github.com/airlock/airlock/internal/registry"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

const (
	defaultLife = 5 * time.Minute
	// sweepEvery is how late a sandbox is removed if the producer that set its time-out has gone. It takes no call meanwhile.
	sweepEvery = 15 * time.Second
)

// endIn returns the end that a time-out in seconds asks for. A sandbox must not
// outlive review.session_idle, after which its files could be collected under it.
func (f *front) endIn(box registry.FrontSession, seconds *int32) (time.Time, error) {
	longest := f.Config.Review.SessionIdle
	life := min(defaultLife, longest)
	if seconds != nil {
		life = time.Duration(*seconds) * time.Second
	}
	if life < 0 || life > longest {
		return time.Time{}, invalid("timeout is %s; a sandbox lives for at most %s (review.session_idle)", life, longest)
	}
	return time.Now().Add(min(life, longest-time.Since(box.StartedAt))), nil
}

func (f *front) moveEnd(ctx context.Context, box registry.FrontSession, seconds *int32, maySooner bool) (registry.FrontSession, error) {
	end, err := f.endIn(box, seconds)
	if err != nil {
		return box, err
	}
	if box, err = f.Registry.MoveFrontSessionEnd(ctx, box, end, maySooner); err == nil {
		f.setAlarm(box)
	}
	return box, err
}

// setAlarm ends a sandbox when its time is up, unless that has been moved by then.
func (f *front) setAlarm(box registry.FrontSession) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if old := f.alarms[box.ID]; old != nil {
		old.Stop()
	}
	f.alarms[box.ID] = time.AfterFunc(time.Until(box.EndAt), func() {
		f.group.Go(func() { _ = f.end(f.group.Context, box, false) }) // the sweep tries again
	})
}

// end takes a sandbox out of use, and then ends its jobs and removes its files. Only the first step can fail: the sweep repeats the rest.
func (f *front) end(ctx context.Context, box registry.FrontSession, killed bool) error {
	after, err := f.Registry.EndFrontSession(ctx, box, killed)
	if err != nil {
		return err
	}
	if after.Live(time.Now()) {
		f.setAlarm(after)
		return nil
	}
	f.mu.Lock()
	if alarm := f.alarms[box.ID]; alarm != nil {
		alarm.Stop()
		delete(f.alarms, box.ID)
	}
	f.mu.Unlock()
	if !after.Ended {
		return nil
	}
	c, err := f.clientOf(box.Agent)
	if err == nil {
		err = c.Workspace(box.ID).Drop(ctx)
	}
	// Monitors end the jobs of a revoked agent, and its sessions are collected as idle.
	if code := codeOf(err); err == nil || code == pb.CodeNotFound || code == pb.CodeForbidden {
		err = f.Registry.RemoveFrontSession(ctx, box)
	}
	if err != nil && ctx.Err() == nil {
		f.Log.Warn("could not remove a sandbox yet", "sandbox", box.ID, "error", err)
	}
	return nil
}

func (f *front) sweep(ctx context.Context) {
	boxes, _ := f.sandboxes(ctx, "") // the next sweep tries again
	for _, box := range boxes {
		if !box.Live(time.Now()) {
			_ = f.end(ctx, box, false)
		}
	}
}

// sandboxes returns an agent's sandboxes or, for "", everyone's. Some may have ended.
func (f *front) sandboxes(ctx context.Context, agent string) (boxes []registry.FrontSession, err error) {
	ids, err := f.Registry.FrontSessionIDs(ctx, agent)
	for _, id := range ids {
		box, err := f.Registry.FrontSession(ctx, id)
		if err != nil {
			return nil, err
		}
		if box.ID != "" {
			boxes = append(boxes, box)
		}
	}
	return boxes, err
}
