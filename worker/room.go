//go:build linux

package worker

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/airlock/airlock/internal/bus"
	"github.com/airlock/airlock/internal/disk"
	"github.com/airlock/airlock/internal/protocol"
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
	// room is what the disk had when the run began, and limit what its sandbox may write.
	room, limit int64
	// changes and cache are written once more, when they are applied or merged. The cache is not part of the share.
	output, changes, cache atomic.Int64
	// applied says that its change set has become undo data.
	applied bool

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
		if time.Now().After(deadline) || !bus.Sleep(ctx, 10*time.Millisecond) {
			return false
		}
	}
	return true
}

// checkRoom refuses a job while the disk is full, and notes how much it may write.
func (r *run) checkRoom() error {
	if !r.awaitSpace(r.command, notFull) {
		return diskFull(r.tightest())
	}
	r.stored.room, r.stored.limit = disk.Of(r.data).Room(), disk.Of(r.Config.Worker.RunDir).JobLimit()
	return nil
}

func (r *run) diskLimit() int64 { return min(r.rules.Limits.Disk, r.stored.limit) }

// take counts n more bytes of one kind, or refuses them and all that follow.
func (s *storage) take(kind *atomic.Int64, n int, check func() *pb.Error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	const checkEvery = 256 << 10
	after := kind.Add(int64(n))
	before := after - int64(n)
	if due := before <= unchecked && after > unchecked || before/checkEvery < after/checkEvery; due && s.refusal == nil {
		s.refusal = check()
	}
	if s.refusal != nil {
		return s.refusal
	}
	return nil
}

// inFlight adds up what the worker's runs have yet to write again, and what the agent's have not yet put in its ledger.
func (r *run) inFlight() (promised, own int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, other := range r.runs {
		s := &other.stored
		promised += s.changes.Load() + s.cache.Load()
		if other.agent == r.agent {
			own += s.changes.Load() + s.output.Load()
		}
	}
	return promised, own
}

// checkStorage says why the run may store no more, after removing what its agent no longer needs.
func (r *run) checkStorage() *pb.Error {
	s, setting := &r.stored, r.Config.Retention.AgentBytes
	promised, own := r.inFlight()
	kept, known := r.ledger(r.agent).Estimate()
	if s.bound == 0 {
		s.bound = share.Bound(setting, 0, s.room) // the least that it can be
	}
	if !known || kept+own > s.bound {
		kept = r.trim(r.agent, func(kept int64) int64 {
			s.bound = max(s.bound, share.Bound(setting, kept, s.room))
			return roomyTarget(s.bound, kept+own) - own
		})
	}
	if kept+own > s.bound {
		return protocol.Refusal(pb.CodeQuotaExceeded,
			"%s may keep %s in Airlock (retention.agent_bytes, or half of the disk's room), has %s in held changes and sessions, "+
				"and this job needs more than the rest; have held jobs approved, cancel them, clear the sessions' /tmp, or write less",
			r.agent, text.Bytes(s.bound), text.Bytes(kept))
	}
	if disk.Of(r.data).Room() < promised {
		r.trimUnneeded(r.agent)
	}
	if space := disk.Of(r.data); space.Room() < promised {
		return diskFull(space)
	}
	return nil
}

// roomyTarget leaves a quarter of the bound free once it has been passed, so that measuring stays rare.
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

// boundStorage makes the job's output and changes count against the disk and its agent's share.
func (r *run) boundStorage(job *sandbox.Job) {
	s := &r.stored
	bounded := func(w io.Writer) io.Writer {
		return writerFunc(func(p []byte) (int, error) {
			if err := s.take(&s.output, len(p), r.checkStorage); err != nil {
				return 0, err
			}
			return w.Write(p)
		})
	}
	job.Stdout, job.Stderr = bounded(job.Stdout), bounded(job.Stderr)
	collect := job.Collect
	job.Collect = func(mount string, upper io.Reader) error {
		kind := &s.changes
		if mount == r.cacheMount() && mount != r.mounts.Workspace {
			kind = &s.cache
		}
		return collect(mount, readerFunc(func(p []byte) (int, error) {
			n, err := upper.Read(p)
			if refusal := s.take(kind, n, r.checkStorage); refusal != nil {
				return 0, refusal
			}
			return n, err
		}))
	}
}

// explainStorage returns the refusal behind a run's outcome or error if it lacked room, and otherwise the error.
func (r *run) explainStorage(err error) error {
	lowered := r.outcome.Limit == sandbox.LimitDisk && r.diskLimit() < r.rules.Limits.Disk
	switch {
	case r.stored.refusal != nil:
		err = r.stored.refusal
	case lowered, r.outcome.Limit == sandbox.LimitReserve:
		err = diskFull(r.tightest())
	default:
		return err
	}
	r.outcome.Limit = ""
	return err
}

// giveRoomBack drops all that the run has stored, if it lacked room. That comes
// before its report, for which the event log may need the space.
func (r *run) giveRoomBack() {
	code := r.job.Result.GetError().GetCode()
	if r.draft == nil || code != pb.CodeDiskFull && code != pb.CodeQuotaExceeded {
		return
	}
	r.release()
	err := errors.Join(removeFile(r.logFile(r.name, "stdout")), removeFile(r.logFile(r.name, "stderr")))
	if err != nil {
		r.Log.Warn("could not remove a job's output", "job", r.job.ID(), "error", err)
	}
	r.stored.output.Store(0)
	r.stored.changes.Store(0)
	r.stored.cache.Store(0)
	r.awaitSpace(r.ctx, func(space disk.Space) bool { return space.Room() >= min(r.stored.room/2, space.Reserve()) })
}

// enterInLedger adds what the run leaves to its agent's ledger, and trims the agent's share if it is full.
func (r *run) enterInLedger() {
	s, name := &r.stored, ""
	output, changes := s.output.Swap(0), s.changes.Swap(0)
	if output <= unchecked {
		output = 0 // the result has it all
	}
	if output > 0 || r.job.ChangeSet != "" && !r.stored.applied {
		name = r.name
	}
	if name == "" && r.session == nil {
		return
	}
	_, set := r.runFiles(r.name)
	bytes := output + set.Bytes
	if r.session != nil {
		bytes += changes + sessionOverhead // its /tmp, and its held changes laid out
	}
	ledger := r.ledger(r.agent)
	if err := ledger.Add(r.group.Context, name, bytes); err != nil {
		r.Log.Warn("could not count what a job has stored", "job", r.job.ID(), "error", err)
	}
	setting, room := r.Config.Retention.AgentBytes, disk.Of(r.data).Room()
	if kept, known := ledger.Estimate(); !known || kept > share.Bound(setting, kept, room) {
		r.trim(r.agent, func(kept int64) int64 { return roomyTarget(share.Bound(setting, kept, room), kept) })
	}
}
