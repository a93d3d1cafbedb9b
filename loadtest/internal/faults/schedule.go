//go:build linux

package faults

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/airlock/airlock/internal/fleet"
	"github.com/airlock/airlock/loadtest/internal/lab"
)

// The things that can be done to a process.
const (
	kill       = "kill"
	pause      = "pause"
	cut        = "cut off"
	wipe       = "wipe"
	fillStore  = "fill the disk of"
	fillVolume = "fill the pool's volume under"
)

// fault is one step of the schedule. pick chooses among the processes of its kind.
type fault struct {
	action, kind string
	pick         int
}

func planFaults(random *rand.Rand) []fault {
	faults := []fault{{wipe, lab.Redis, 0}, {fillStore, lab.NATS, 0}, {fillVolume, lab.Worker, 0}}
	for _, kind := range []string{lab.NATS, lab.Redis, lab.ClickHouse, lab.Producer, lab.Worker, lab.Monitor} {
		for _, action := range []string{kill, pause, cut} {
			faults = append(faults, fault{action, kind, random.IntN(6)})
		}
	}
	random.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
	return faults
}

// lasts returns how long the fault is held. The hard case for a worker is to
// come back after its jobs were given to others.
func (f fault) lasts(hold time.Duration) time.Duration {
	if f.kind == lab.Worker && (f.action == pause || f.action == cut) {
		return max(hold, fleet.DeadAfter+2*time.Second)
	}
	return hold
}

// target picks the process whose loss hurts: the event log's leader, and a worker that has jobs.
func (f fault) target(c *lab.Cluster, leader *lab.Process) *lab.Process {
	candidates := c.Of(f.kind)
	if f.kind == lab.NATS && f.action != fillStore {
		return leader
	}
	if f.kind == lab.Worker {
		if busy := slices.DeleteFunc(slices.Clone(candidates), func(p *lab.Process) bool { return !c.Busy(p) }); len(busy) > 0 {
			candidates = busy
		}
	}
	return candidates[f.pick%len(candidates)]
}

// strike starts the fault, and returns what ends it.
func (f fault) strike(c *lab.Cluster, p *lab.Process) (heal func(context.Context) error, err error) {
	switch f.action {
	case kill:
		p.Kill()
		return p.Start, nil
	case pause:
		p.Pause()
		return func(context.Context) error { p.Resume(); return nil }, nil
	case cut:
		return func(context.Context) error { return p.Join() }, p.Cut()
	case wipe:
		p.Kill()
		return p.Start, p.Wipe()
	case fillVolume:
		return func(context.Context) error { return c.Volume.Free() }, c.Volume.Fill()
	}
	// A NATS server that ran out of space stores nothing more until it is restarted.
	return func(ctx context.Context) error {
		p.Kill()
		return errors.Join(c.Store.Free(), p.Start(ctx))
	}, c.Store.Fill()
}
