//go:build linux

package worker

import (
	"io/fs"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/worker/internal/changeset"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
)

// In a terminal, a command can remove or empty the log that a server is writing. Here both have changed one path, which
// would be a conflict. So a session's jobs bring their changes to the gate one at a time, each knows what the others
// have left, and the removal wins in either order. The harm checks see all that it removes.

// gatePatience bounds the wait for another job of the session. Going ahead risks only a conflict.
const gatePatience = 5 * time.Second

// enterGate waits until no other job of the run's session is between reading its changes and their outcome.
func (w *worker) enterGate(r *run) {
	for expired := time.After(gatePatience); ; {
		other := w.tryGate(r)
		if other == nil {
			return
		}
		select {
		case <-other:
		case <-expired:
			return
		case <-r.command.Done():
			return
		}
	}
}

// tryGate returns nil if the run has entered, or else what to wait for.
func (w *worker) tryGate(r *run) <-chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, other := range w.runs {
		if other != r && other.atGate != nil && other.agent == r.agent && other.session == r.session {
			return other.atGate
		}
	}
	if r.atGate == nil {
		r.atGate = make(chan struct{})
	}
	return nil
}

func (w *worker) leaveGate(r *run) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if r.atGate != nil {
		close(r.atGate)
		r.atGate = nil
	}
}

// tellSession tells the session's other running jobs of a change set. stands says that it is applied, or may yet be.
func (w *worker) tellSession(s *segment, stands bool) {
	others := w.sessionRuns(s.run)
	if len(others) == 0 {
		return
	}
	left, _ := w.store.Left(s.run.name) // a set that has gone changed nothing
	for _, other := range others {
		f := other.follower
		if s.plan.background {
			f.lookAt(slices.Collect(maps.Keys(left))...)
		}
		if sameSandbox := other.segment.run == s.parent || other.segment.parent == s.run; stands && !sameSandbox {
			f.mu.Lock()
			for path, now := range left {
				if earlier, ok := f.theirs[path]; ok {
					now.Appended = now.Appended && earlier.Appended && sameFile(earlier.Node, now.Base)
					now.Base = earlier.Base
				}
				f.theirs[path] = now
			}
			f.mu.Unlock()
		}
	}
}

// unseen returns what the session's other jobs have left at the paths that this one has not been shown since.
func (f *follower) unseen() map[string]changeset.Left {
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.DeleteFunc(f.theirs, func(path string, left changeset.Left) bool { return f.wasShown(path, left.Node) })
	return maps.Clone(f.theirs)
}

// settleRaces must come before a segment's changes are measured. A background job's write to what has been removed
// is dropped, as it would be had the removal been mirrored in time.
func (f *follower) settleRaces(s *segment) {
	unseen := f.unseen()
	if len(unseen) == 0 {
		return
	}
	theirs := func(path string, now tree.Node) (changeset.Left, bool) {
		left, ok := unseen[path]
		return left, ok && sameFile(left.Node, now)
	}
	for _, path := range s.written.draft.SettleRaces(theirs, s.plan.background) {
		if s.written.draft.Drop(text.Path(path)) && s.plan.background {
			f.clashed = append(f.clashed, path)
		}
	}
}

// Sandboxes share no file locks. So a command that only reads a server's SQLite database believes itself
// alone, and on closing folds the write-ahead log in and deletes it. Under the server, that would lose its writes.

// sharedIndex ends the name of the file that exists while a database with such a log is open.
const sharedIndex = "-shm"

// spareDatabases takes the databases that the session's other jobs have open out of a job's changes, and says so.
func (w *worker) spareDatabases(s *segment) (told []string) {
	for _, other := range w.sessionRuns(s.run) {
		if other.segment.run == s.parent {
			continue
		}
		for _, database := range other.follower.openDatabases() {
			if _, err := fs.Stat(s.written.draft.Before(), strings.TrimPrefix(database+sharedIndex, "/")); err != nil || !other.sandbox.HasProcesses() {
				continue
			}
			dropped := false
			for _, file := range []string{database, database + "-wal", database + sharedIndex} {
				dropped = s.written.draft.Drop(text.Path(file)) || dropped
			}
			if dropped {
				told = append(told, "background job "+record.JobOf(other.segment.run.name)+" has the database "+text.Line(text.Path(database))+
					" open, so any change to it by this job is left out; to write to it, go through that server or end it first")
			}
		}
	}
	return told
}

// noteDatabases looks among the paths of the job's own changes.
func (f *follower) noteDatabases(paths []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, p := range paths {
		if database, ok := strings.CutSuffix(p, sharedIndex); ok && !slices.Contains(f.databases, database) {
			f.databases = append(f.databases, database)
		}
	}
}

func (f *follower) openDatabases() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.databases)
}
