//go:build linux

package worker

import (
	"io/fs"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/text"
)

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
