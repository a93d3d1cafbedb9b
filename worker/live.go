//go:build linux

package worker

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/routine"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/changeset"
	"github.com/airlock/airlock/worker/internal/sandbox"
)

const (
	// stepEvery is how often a running job is brought in step with its session, unless that takes long.
	stepEvery = 150 * time.Millisecond
	// Checkpoints that no command asks for come ever more seldom, since each is a job on record.
	firstCheckpoint, checkpointAtLeast = time.Second, 5 * time.Minute
	// While a command runs it may be waiting for a line in a log, so they come within this time.
	checkpointWhileAwaited = 5 * time.Second
	// startUp is how long after its start a busy background job without a port delays the next command.
	startUp = 3 * time.Second
)

// live keeps a running job in step with the others of its session: see [follower] for
// what comes in, and checkpoint.go for what goes out. A job alone in its session costs nothing.
//
// Lock order: mu, then worker.mu. Nobody holds the mu of two.
type live struct {
	w       *worker
	segment *segment
	sandbox sandbox.Running
	started time.Time
	pid     int32 // its request's
	// background says that the session's commands start beside it. used is when the last one did, in Unix nanoseconds.
	background atomic.Bool
	used       atomic.Int64
	// typed says that a line of input has come since the last step.
	typed    atomic.Bool
	quit     chan struct{}
	follower *follower

	mu    sync.Mutex
	ended bool
	// checked is when its activity was last put before the gate. The next unasked checkpoint comes a pause after tried.
	checked, tried time.Time
	pause          time.Duration
	// looking is how long the last search for changes took, which grows with what the job has written.
	looking  time.Duration
	shareDue time.Time
	// notes are for the session's next command.
	notes []string
}

// goLive starts to keep a segment in step. since is when its view was last known to be current.
func (w *worker) goLive(s *segment, running sandbox.Running, since time.Time) *live {
	now := time.Now()
	l := &live{w: w, segment: s, sandbox: running, started: now, pid: s.plan.job.Request.Pid, tried: now, pause: firstCheckpoint, quit: make(chan struct{})}
	l.follower = newFollower(w, s, running, since)
	l.background.Store(s.plan.job.Request.Background)
	l.used.Store(now.UnixNano())
	w.mu.Lock()
	s.run.live = l
	w.mu.Unlock()
	return l
}

// keepInStep runs until the job ends. Slow steps come more seldom.
func (l *live) keepInStep() {
	for wait := stepEvery; ; {
		select {
		case <-l.quit:
			return
		case <-time.After(wait):
		}
		began := time.Now()
		l.step()
		wait = min(max(stepEvery, 10*time.Since(began)), 2*time.Second)
	}
}

func (l *live) step() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ended {
		return
	}
	w, r, q := l.w, l.segment.run, l.segment.plan.job.Request
	patience, _ := protocol.Duration("background_after", q.BackgroundAfter, 0) // the producer has checked it
	// At the policy's time limit it must count among the background jobs, or end.
	if q.BackgroundAfter != "" && time.Since(l.started) >= min(patience, l.segment.plan.rules.Limits.Timeout) && !r.isDetached() {
		if w.reserveBackground(r, l.segment.plan.rules.Limits) == nil {
			w.detach(l.segment)
		}
		l.segment.crowded.Store(!r.isDetached())
	}
	others := w.sessionRuns(r)
	if !l.background.Load() && len(others) == 0 {
		return
	}
	l.pull()
	if len(others) > 0 && time.Now().After(l.shareDue) {
		l.warn("share a job's /tmp", l.sharePrivate())
	}
	if !l.background.Load() {
		return
	}
	awaited := slices.ContainsFunc(others, func(other *live) bool { return !other.background.Load() })
	if time.Since(time.Unix(0, l.used.Load())) > w.Config.Review.SessionIdle && !awaited {
		l.checkpoint() // ending the job discards what is left
		l.stop("its session has been idle for review.session_idle")
		return
	}
	if l.typed.Swap(false) {
		l.pause = firstCheckpoint
	}
	if l.checkpointDue(awaited) {
		l.checkpoint()
	}
}

func (l *live) checkpointDue(awaited bool) bool {
	wait := time.Since(l.tried)
	switch {
	case wait < 20*l.looking:
		return false
	case awaited:
		return wait >= min(time.Since(time.Unix(0, l.used.Load()))/4, checkpointWhileAwaited)
	}
	// While a checkpoint waits for approval, no more are made. An interactive job's typed work cannot be run again, so it gets a few.
	return wait >= l.pause && len(l.follower.undecided) == 0 || wait >= checkpointAtLeast && l.interactive()
}

// pull shows the job what has changed. It needs l.mu.
func (l *live) pull() { l.warn("show a job what has changed", l.follower.pull(l.background.Load())) }

// save takes a last checkpoint of a background job that is about to be ended.
func (l *live) save() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.ended && l.background.Load() {
		l.pull()
		l.checkpoint()
	}
}

// stop ends the job's processes, and says why in its result. It needs l.mu.
func (l *live) stop(why string) {
	if l.segment.run.command.Err() == nil {
		l.segment.notes = append(l.segment.notes, "it was ended because "+why)
		l.segment.run.kill()
	}
}

// warn logs an error, unless the job's end explains it. The next step tries again.
func (l *live) warn(what string, err error) {
	if err != nil && !errors.Is(err, sandbox.ErrEnded) && l.segment.run.command.Err() == nil {
		l.w.Log.Warn("could not "+what, "job", record.JobOf(l.segment.run.name), "error", err)
	}
}

// sessionRuns returns the other jobs of a run's session whose commands have started on this worker, oldest first.
func (w *worker) sessionRuns(r *run) (others []*live) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, other := range w.runs {
		if other != r && other.live != nil && other.agent == r.agent && other.session == r.session {
			others = append(others, other.live)
		}
	}
	slices.SortFunc(others, func(a, b *live) int { return strings.Compare(a.segment.run.name, b.segment.run.name) })
	return others
}

// catchUp puts what the session's running jobs have changed through the gate, before
// its next command starts. It returns what that command's sender should know.
func (w *worker) catchUp(r *run) (notes []string) {
	if r.session == "" {
		return nil
	}
	for _, other := range w.sessionRuns(r) {
		other.awaitStartUp(r)
		told, running := other.beforeCommand()
		if notes = append(notes, told...); !running {
			select {
			case <-other.segment.run.done:
			case <-r.command.Done():
			}
		}
	}
	return notes
}

// awaitStartUp gives a new server the time to listen that it would have had outside a sandbox.
func (l *live) awaitStartUp(next *run) {
	const quiet = 250 * time.Millisecond
	// Listing its ports makes a job look busy, so that comes ever more seldom, until there is time for quiet in between.
	var looked time.Time
	for pause := quiet / 8; l.background.Load() && time.Since(l.started) < startUp && l.segment.busyWithin(quiet); {
		if time.Since(looked) >= pause {
			if len(l.sandbox.Ports()) > 0 {
				return
			}
			looked, pause = time.Now(), min(2*pause, 2*quiet)
		}
		if !routine.Sleep(next.command, 50*time.Millisecond) {
			return
		}
	}
}

func (l *live) beforeCommand() (notes []string, running bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ended {
		return nil, false
	}
	r := l.segment.run
	if !l.background.Load() {
		if err := l.w.callRetrying(r.command, work.OnDetach, &work.Progress{Run: r.name}, &work.Progress{}); err != nil {
			l.warn("move a job to the background", err)
			return nil, true
		}
		l.background.Store(true)
	}
	l.used.Store(time.Now().UnixNano())
	l.pull()
	l.warn("share a job's /tmp", l.sharePrivate())
	l.checkpoint()
	notes, l.notes, l.pause = slices.Concat(l.notes, l.follower.takeNotes()), nil, firstCheckpoint
	return notes, true
}

// end stops the steps, and readies the segment to collect the job's last changes. It does nothing on nil, or the second time.
func (l *live) end() {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ended {
		return
	}
	l.ended = true
	close(l.quit)
	s, f := l.segment, l.follower
	f.stopWatching()
	l.w.enterGate(s.run)
	if len(f.unseen()) > 0 {
		l.warn("find the session's held changes", f.restack(l.background.Load()))
	}
	s.plan.delta, s.plan.after, s.plan.background = f.plan.delta, f.plan.after, l.background.Load()
	if s.plan.background {
		s.told = slices.Concat(s.told, l.notes, f.takeNotes()) // no later command will be told
		s.written.draft.Discard()
		s.written = newCollector(l.w.store, s.plan, f.since, f.census)
	}
	s.written.plan = s.plan
	s.written.draft.Excuse(f.knows)
}

// observeForward puts on record that a person's port leads into the job.
func (l *live) observeForward(user, address string) {
	l.segment.recorder.observe(&pb.Activity{Kind: "forward", Layer: pb.LayerNetwork, Target: address, Detail: "opened by " + user})
	l.segment.recorder.record()
}

// What was typed cannot be run again, so the checkpoints of a job with live input differ from other background jobs'.

func (l *live) interactive() bool { return protocol.Interactive(l.segment.plan.job.Request) }

// noteInput counts input as a use of the session, and a line as a command, whose changes are soon due at the gate.
func (l *live) noteInput(line bool) {
	l.used.Store(time.Now().UnixNano())
	if line {
		l.typed.Store(true)
	}
}

// lockFile matches what git and editors keep only while someone works: git's locks, vim's swap files and emacs's locks.
var lockFile = regexp.MustCompile(`/\.git/.*\.lock$|/\.([^/]+\.)?sw[m-p]$|/\.#[^/]+$`)

// dropLockFiles keeps those out of an interactive job's checkpoint. On the host they would stop the user's own tools,
// and for good if the job were lost.
func (l *live) dropLockFiles(draft *changeset.Draft) {
	if !l.interactive() {
		return
	}
	for _, c := range draft.Changes() {
		if c.Op == pb.OpCreated && c.Kind != pb.KindDirectory && lockFile.MatchString(c.Path) {
			draft.Drop(c.Path)
		}
	}
}
