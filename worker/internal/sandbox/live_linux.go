package sandbox

import (
	"encoding/gob"
	"errors"
	"io"
	"maps"
	"math"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/worker/internal/changeset"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
	"github.com/airlock/airlock/worker/internal/wire"
)

// ErrEnded says that a job's processes do not answer, since they are just starting or have ended.
var ErrEnded = errors.New("the job is not running")

// Running is a job whose command has started.
type Running struct {
	Peer
	run *run
}

// upperRoom bounds the bytes of a job's upper directories. Names and deletions take no room in the sandbox, but do here.
func (s *Spec) upperRoom() int64 {
	if s.Disk > 0 && s.Disk < math.MaxInt64/4 {
		return 2*s.Disk + 64<<20
	}
	return math.MaxInt64
}

// mountOf finds the mount that Job.Collect knows by a name.
func (r Running) mountOf(root string) (int, bool) {
	for i, name := range r.run.plan.collected {
		if name == root {
			return i, true
		}
	}
	return 0, false
}

// Checkpoint calls collect as Job.Collect would be, if the job has changed anything in
// the root since the last time. The job is paused meanwhile. No later call has those changes again.
func (r Running) Checkpoint(root string, collect func(root string, upper io.Reader) error) error {
	return r.fetch(wire.Checkpoint, root, collect)
}

// Share is Checkpoint without the pause. After upper.ErrGuest, the next call has those changes again.
func (r Running) Share(root string, collect func(root string, upper io.Reader) error) error {
	return r.fetch(wire.Share, root, collect)
}

func (r Running) fetch(op wire.Op, root string, collect func(root string, upper io.Reader) error) error {
	mount, ok := r.mountOf(root)
	if !ok {
		return nil
	}
	stream, err := r.ask(op, uint16(mount), 10*patience)
	if err != nil {
		return ErrEnded
	}
	defer func() { _ = stream.Close() }()
	var changed [1]byte
	if _, err := io.ReadFull(stream, changed[:]); err != nil {
		return ErrEnded
	} else if changed[0] == 0 {
		return nil
	}
	upper := io.LimitReader(stream, r.run.spec.upperRoom())
	err = collect(root, upper)
	_, _ = io.Copy(io.Discard, upper) // the job stays paused until the guest has sent it all
	r.run.watcher.drain()
	return err
}

// HasProcesses reports whether any of the job's processes is left.
func (r Running) HasProcesses() bool { return len(r.processes()) > 0 }

// Updates are changes that others have made to one of a job's roots.
type Updates struct {
	Root string
	// Held is the directory under Spec.StateDir that has the content of those that are held.
	Held string
	// Paths has a directory before what it holds.
	Paths []changeset.Sight
	// Silent picks those that the job must see, but that are not worth a copy only to tell its file watchers.
	Silent func(changeset.Sight) bool
	// Overwrite lets them replace what the job has changed since its last checkpoint.
	Overwrite bool
}

var fileTypes = map[tree.Kind]uint32{tree.Dir: unix.S_IFDIR, tree.File: unix.S_IFREG, tree.Symlink: unix.S_IFLNK, tree.FIFO: unix.S_IFIFO}

// Mirror repeats the changes in the job's view, where its file watchers see them. They do not become the job's
// own. It returns the paths that the job had changed too, and those that could not be repeated.
func (r Running) Mirror(u Updates) (clashed, missed []string, err error) {
	mount, ok := r.mountOf(u.Root)
	if !ok {
		return nil, nil, nil
	}
	m, request := r.run.plan.layout.Mounts[mount], wire.Updates{Overwrite: u.Overwrite}
	for _, s := range u.Paths {
		if !r.shows(m, s.Path) {
			continue
		}
		update := wire.Update{Mount: mount, Path: s.Path, Target: s.Target, From: path.Join(m.Source, s.Path), Silent: u.Silent(s)}
		if kind := fileTypes[s.Kind]; kind != 0 {
			update.Mode, update.Size, update.MTime = kind|s.Mode, s.Size+int64(len(s.Target)), s.MTime
		}
		if s.Held {
			update.From = path.Join(wire.StateDir, relative(u.Held, r.run.spec.StateDir), s.Path)
		}
		request.List = append(request.List, update)
	}
	if len(request.List) == 0 {
		return nil, nil, nil
	}
	stream, err := r.ask(wire.Mirror, 0, 10*patience)
	if err != nil {
		return nil, nil, ErrEnded
	}
	defer func() { _ = stream.Close() }()
	verdicts := make([]byte, len(request.List))
	if err = gob.NewEncoder(stream).Encode(request); err == nil {
		_, err = io.ReadFull(stream, verdicts)
	}
	if err != nil {
		return nil, nil, ErrEnded
	}
	for i, verdict := range verdicts {
		switch wire.Verdict(verdict) {
		case wire.Clashed:
			clashed = append(clashed, request.List[i].Path)
		case wire.Missed:
			missed = append(missed, request.List[i].Path)
		}
	}
	return clashed, missed, nil
}

// shows reports whether a path in a mount is the job's to see, and neither holds nor lies in something mounted there.
func (r Running) shows(m wire.Mount, rel string) bool {
	touches := func(e wire.Entry) bool { return fspath.Within(rel, e.Path) || fspath.Within(e.Path, rel) }
	return len(m.Files) == 0 && !slices.ContainsFunc(m.Entries, touches) && !fspath.WithinAny(path.Join(m.Path, rel), r.run.plan.view.Deny)
}

// readLingering reads the results of a command whose processes go on, and reports whether they may.
func (a *answer) readLingering(body []byte) (bool, error) {
	exit, err := wire.ParseExit(body)
	if err != nil {
		return false, err
	}
	roots, room := maps.Clone(a.roots), a.room
	goesOn, err := a.lingers(exit)
	if a.finished = false; goesOn {
		a.roots, a.room, a.state, a.output = roots, room, nil, 0
	}
	a.lingers = nil
	return goesOn, err
}

// linger hands the command's outcome to Job.Linger, and ends the sandbox unless that keeps the processes.
func (r *run) linger(a *answer, exit wire.Exit, began time.Time) (bool, error) {
	r.lingered = true
	r.stopTimeout()
	if err := a.readResults(); err != nil {
		return false, err
	}
	_ = r.control.SetReadDeadline(time.Time{})
	r.watcher.drain()
	r.mu.Lock()
	outcome := r.outcome
	r.mu.Unlock()
	usage, limit := r.measure()
	outcome.Usage, outcome.Cold = usage, r.bootedAt.After(r.asked)
	outcome.ExitCode, outcome.Stragglers, outcome.CommandTime = int(exit.Code), int(exit.Stragglers), min(exit.Time, time.Since(began))
	outcome.ShellState = parseState(a.state)
	if limit == "" && outcome.Limit == "" && !outcome.Canceled && r.job.Linger(outcome) {
		return true, nil
	}
	r.end(&exit, began)
	r.kill()
	return false, nil
}

// nextTick is the pause after a tick, in which the job has used that much of the CPU. Without a cgroup a look
// costs milliseconds, which is too much for a server that idles all day. One that gets busy is watched closely again.
func (r *run) nextTick(last, used time.Duration) time.Duration {
	if r.job.Linger == nil || time.Since(r.asked) < 10*time.Second || used > last/3 {
		return tickInterval
	}
	return min(2*last, 10*tickInterval)
}

// drain reports the events that are still on their way, while the job goes on.
func (w *watcher) drain() {
	if w.trace != nil {
		dropped, _ := w.trace.Sync() // flush meets the same error
		w.dropped.Add(dropped)
	}
}
