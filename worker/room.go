//go:build linux

package worker

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/airlock/airlock/internal/disk"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/routine"
	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/sandbox"
	"github.com/airlock/airlock/worker/internal/share"
)

const (
	// unchecked is what a run may store, of output and of changes each, without a look
	// at the disk or its agent's share. So an agent at its bound can still look and clean up.
	unchecked = 32 << 10
	// sessionOverhead is about what an empty session takes.
	sessionOverhead = 32 << 10
	// releaseWait is how long the sandboxes of ended jobs get to give their space back.
	releaseWait = 3 * time.Second
)

// storage is what a run has put on the pool's disk.
type storage struct {
	// room is what the disk had when the run began.
	room int64
	// changes and cache are written once more, when they are applied or merged. The cache is not part of the share.
	output, changes, cache atomic.Int64
	// remembered is the part of changes that is baselines and approved content.
	remembered atomic.Int64

	mu      sync.Mutex
	bound   int64     // the agent's, once it is needed
	refusal *pb.Error // why the run may store no more
}

func diskFull(space disk.Space) *pb.Error {
	return protocol.Refusal(pb.CodeDiskFull,
		"Airlock's disk has no room for it (%s); write less in one command, or ask the operator to free space", space)
}

// tightest returns the space of the worker's disk with the least room.
func (w *worker) tightest() disk.Space {
	data, sandboxes := disk.Of(w.data), disk.Of(w.Config.Worker.RunDir)
	if sandboxes.Full() || sandboxes.Room() < data.Room() && !data.Full() {
		return sandboxes
	}
	return data
}

func notFull(space disk.Space) bool { return !space.Full() }

// awaitSpace reports whether there is enough, now or after releaseWait.
func (w *worker) awaitSpace(ctx context.Context, enough func(disk.Space) bool) bool {
	deadline := time.Now().Add(releaseWait)
	for !enough(w.tightest()) {
		if time.Now().After(deadline) || !routine.Sleep(ctx, 10*time.Millisecond) {
			return false
		}
	}
	return true
}

// checkRoom refuses a job while the disk is full, and returns how much its sandbox may write.
func (w *worker) checkRoom(r *run) (limit int64, err error) {
	if !w.awaitSpace(r.command, notFull) {
		return 0, diskFull(w.tightest())
	}
	r.stored.room = disk.Of(w.data).Room()
	return disk.Of(w.Config.Worker.RunDir).JobLimit(), nil
}

// take counts n more bytes of one kind for a run, or refuses them and all that follow.
func (w *worker) take(r *run, kind *atomic.Int64, n int) error {
	s := &r.stored
	s.mu.Lock()
	defer s.mu.Unlock()
	const checkEvery = 256 << 10
	after := kind.Add(int64(n))
	before := after - int64(n)
	if due := before <= unchecked && after > unchecked || before/checkEvery < after/checkEvery; due && s.refusal == nil {
		s.refusal = w.checkStorage(r, 0)
	}
	if s.refusal != nil {
		return s.refusal
	}
	return nil
}

// inFlight adds up what the worker's runs have yet to write again, and what the agent's have not yet put in its ledger.
func (w *worker) inFlight(r *run) (promised, own int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, other := range w.runs {
		s := &other.stored
		promised += s.changes.Load() + s.cache.Load()
		if other.agent == r.agent {
			own += s.changes.Load() + s.output.Load()
		}
	}
	return promised, own
}

// reserve counts bytes that an agent is about to store outside a job, unless they and those that will follow do not fit.
func (w *worker) reserve(agent string, bytes, later int64) *pb.Error {
	if bytes == 0 {
		return nil
	}
	r := &run{agent: agent}
	r.stored.room = disk.Of(w.data).Room()
	estimate, _ := w.ledger(agent).Estimate()
	r.stored.bound = share.Bound(w.Config.Retention.AgentBytes, estimate, r.stored.room)
	if refusal := w.checkStorage(r, bytes+later); refusal != nil {
		return refusal
	}
	return protocol.AsRefusal(w.ledger(agent).Add(w.group.Context, "", bytes))
}

// checkStorage says why the run may store no more, or not so much more, after removing what its agent no longer needs.
func (w *worker) checkStorage(r *run, more int64) *pb.Error {
	s, setting := &r.stored, w.Config.Retention.AgentBytes
	promised, own := w.inFlight(r)
	promised, own = promised+more, own+more
	kept, known := w.ledger(r.agent).Estimate()
	if s.bound == 0 {
		s.bound = share.Bound(setting, 0, s.room) // the least that it can be
	}
	if !known || kept+own > s.bound {
		kept = w.trim(r.agent, func(kept int64) int64 {
			s.bound = max(s.bound, share.Bound(setting, kept, s.room))
			return roomyTarget(s.bound, kept+own) - own
		})
	}
	if kept+own > s.bound {
		return protocol.Refusal(pb.CodeQuotaExceeded,
			"%s may keep %s in Airlock (retention.agent_bytes, or half of the disk's room), has %s in held changes and sessions, "+
				"and this needs more than the rest; have held jobs approved, cancel them, clear the sessions' /tmp, drop a workspace, or write less",
			r.agent, text.Bytes(s.bound), text.Bytes(kept))
	}
	if disk.Of(w.data).Room() < promised {
		w.trimUnneeded(r.agent)
	}
	if space := disk.Of(w.data); space.Room() < promised {
		return diskFull(space)
	}
	return nil
}

// roomyTarget is the size to trim to: three quarters of the bound, so that trimming is not needed again soon.
func roomyTarget(bound, kept int64) int64 {
	if kept <= bound {
		return bound
	}
	return bound - bound/4
}

// relieveDisk removes what nobody needs while the pool's disk is full, whatever filled it.
func (w *worker) relieveDisk(ctx context.Context) {
	// A job that filled it gives the space back by itself.
	if w.awaitSpace(ctx, notFull) {
		return
	}
	if disk.Of(w.Config.Worker.RunDir).Full() {
		w.evictImages()
	}
	for _, agent := range w.agents() {
		if disk.Of(w.data).Full() {
			w.trimUnneeded(agent)
		}
	}
}

// trimUnneeded removes all of an agent's output and change sets that nobody needs. Its sessions stay.
func (w *worker) trimUnneeded(agent string) {
	for _, item := range w.runItems(agent) {
		if item.Remove != nil {
			_ = item.Remove() // the caller looks at the disk again
		}
	}
}

// writerFunc and readerFunc let the run's storage see what passes.
type (
	writerFunc func([]byte) (int, error)
	readerFunc func([]byte) (int, error)
)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }
func (f readerFunc) Read(p []byte) (int, error)  { return f(p) }

// boundOutput and boundChanges make what a job stores count against the disk and its agent's share.
func (w *worker) boundOutput(r *run, out io.Writer) io.Writer {
	return writerFunc(func(p []byte) (int, error) {
		if err := w.take(r, &r.stored.output, len(p)); err != nil {
			return 0, err
		}
		return out.Write(p)
	})
}

type collectFunc = func(mount string, upper io.Reader) error

func (w *worker) boundChanges(r *run, p plan, collect collectFunc) collectFunc {
	return func(mount string, upper io.Reader) error {
		kind := &r.stored.changes
		if p.inCache(mount) {
			kind = &r.stored.cache
		}
		return collect(mount, readerFunc(func(p []byte) (int, error) {
			n, err := upper.Read(p)
			if refusal := w.take(r, kind, n); refusal != nil {
				return 0, refusal
			}
			return n, err
		}))
	}
}

// lackOfRoom returns the refusal behind a run's end if it lacked room. limit is what ended its command.
func (w *worker) lackOfRoom(r *run, p plan, limit string) *pb.Error {
	lowered := limit == sandbox.LimitDisk && p.diskLimit < p.rules.Limits.Disk
	if r.stored.refusal == nil && (lowered || limit == sandbox.LimitReserve) {
		return diskFull(w.tightest())
	}
	return r.stored.refusal
}

// giveRoomBack drops the output of a run that lacked room, and waits for its sandbox's
// space. That comes before its report, for which the event log may need the space.
func (w *worker) giveRoomBack(r *run) {
	err := errors.Join(removeFile(w.logFile(r.name, "stdout")), removeFile(w.logFile(r.name, "stderr")))
	w.warn(err, "could not remove a job's output", "job", record.JobOf(r.name))
	r.stored.output.Store(0)
	r.stored.changes.Store(0)
	r.stored.cache.Store(0)
	w.awaitSpace(r.ctx, func(space disk.Space) bool { return space.Room() >= min(r.stored.room/2, space.Reserve()) })
}

// enterInLedger adds what the run leaves to its agent's ledger, and trims the agent's share if it is full.
// hasSet says that it leaves a change set that has not become undo data.
func (w *worker) enterInLedger(r *run, inSession, hasSet bool) {
	s, name := &r.stored, ""
	output, changes, remembered := s.output.Swap(0), s.changes.Swap(0), s.remembered.Swap(0)
	if output <= unchecked {
		output = 0 // the result has it all
	}
	if output > 0 || hasSet {
		name = r.name
	}
	if name == "" && !inSession && remembered == 0 {
		return
	}
	_, set := w.runFiles(r.name)
	bytes := output + set.Bytes
	if inSession {
		bytes += changes + sessionOverhead // its /tmp, and its held changes laid out
	} else {
		bytes += remembered
	}
	ledger := w.ledger(r.agent)
	w.warn(ledger.Add(w.group.Context, name, bytes), "could not count what a job has stored", "job", record.JobOf(r.name))
	setting, room := w.Config.Retention.AgentBytes, disk.Of(w.data).Room()
	if kept, known := ledger.Estimate(); !known || kept > share.Bound(setting, kept, room) {
		w.trim(r.agent, func(kept int64) int64 { return roomyTarget(share.Bound(setting, kept, room), kept) })
	}
}
