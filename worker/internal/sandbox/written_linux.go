package sandbox

import (
	"crypto/sha256"
	"encoding/gob"
	"slices"
	"sync"
	"time"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/worker/internal/syscalls"
	"github.com/airlock/airlock/worker/internal/wire"
)

const (
	// maxWritten bounds the files that are followed for one job. The latest stay.
	maxWritten = 256
	// writeLag is the time that a program such as tee gets to write what it has just printed.
	writeLag = 10 * time.Millisecond
)

// Written follows some of the files that a job writes.
type Written interface {
	// Pick returns the file to follow once the job has written at a path, or "".
	Pick(path string) string
	// Take gets the start of such a file when that has changed, ahead of the output and the programs that follow the change.
	Take(path string, content []byte)
}

// writtenFiles follows the files that Job.Written picks. The job's own calls name them, so one that writes none costs nothing.
type writtenFiles struct {
	Written
	links   *jobLinks
	watcher *watcher

	mu    sync.Mutex
	files []writtenFile
	// changing says that one was opened or has changed since the last output.
	changing bool
}

type writtenFile struct {
	wire.Wanted
	sum [sha256.Size]byte
}

// observe takes each of the job's events, before it becomes activity.
func (w *writtenFiles) observe(e syscalls.Event) {
	if w == nil || e.Kind != syscalls.Write && e.Kind != syscalls.Exec || e.Errno != 0 {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if e.Kind == syscalls.Exec {
		w.read() // its arguments may come from one
		return
	}
	written := e.Target
	if e.To != "" {
		written = e.To
		for _, f := range slices.Clone(w.files) {
			if fspath.Within(f.Path, e.Target) {
				w.follow(e.To + f.Path[len(e.Target):])
			}
		}
	}
	if file := w.Pick(written); file != "" {
		w.follow(file)
	}
}

func (w *writtenFiles) follow(file string) {
	if w.changing = true; !slices.ContainsFunc(w.files, func(f writtenFile) bool { return f.Path == file }) {
		w.files = append(w.files[max(len(w.files)+1-maxWritten, 0):], writtenFile{Wanted: wire.Wanted{Path: file}})
	}
}

// catchUp passes on all that the job has written so far. With beforeOutput, a file that is being written first gets a moment.
func (w *writtenFiles) catchUp(beforeOutput bool) {
	if w == nil {
		return
	}
	w.watcher.await()
	w.mu.Lock()
	defer w.mu.Unlock()
	if beforeOutput && w.changing {
		w.changing = false
		time.Sleep(writeLag)
	}
	w.read()
}

// read passes the changed files on. If the guest does not answer, its job is ending, and the run says why.
func (w *writtenFiles) read() {
	if len(w.files) == 0 {
		return
	}
	stream, err := w.links.ask(wire.ReadFiles, 0)
	if err != nil {
		return
	}
	defer func() { _ = stream.Close() }()
	_ = stream.SetDeadline(time.Now().Add(patience))
	wanted := make([]wire.Wanted, len(w.files))
	for i, f := range w.files {
		wanted[i] = f.Wanted
	}
	if gob.NewEncoder(stream).Encode(wanted) != nil {
		return
	}
	frames := wire.NewReader(stream)
	for i := range w.files {
		_, body, err := frames.Next()
		if err != nil {
			return
		}
		if f := &w.files[i]; len(body) >= len(f.Stamp) {
			content := body[copy(f.Stamp[:], body):]
			if sum := sha256.Sum256(content); sum != f.sum {
				f.sum, w.changing = sum, true
				w.Take(f.Path, content)
			}
		}
	}
}

// followWrites returns nil unless the job has a Written.
func (r *run) followWrites(links *jobLinks) *writtenFiles {
	if r.job.Written == nil {
		return nil
	}
	written := &writtenFiles{Written: r.job.Written, links: links, watcher: &r.watcher}
	r.watcher.follow(written)
	return written
}

// await returns once each call that has returned in the job has been reported.
func (w *watcher) await() {
	if w.trace != nil {
		w.trace.Await()
		return
	}
	w.listening.Lock()
	defer w.listening.Unlock()
	if w.listener != nil {
		w.listener.Await()
	}
}
