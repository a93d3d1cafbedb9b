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
	// maxWritten bounds the files that are followed at a time. The older half are read once more, and then left until their next write.
	maxWritten = 256
	// writeLag is the time that a program such as tee gets to write what it has just printed.
	writeLag = 10 * time.Millisecond
)

// Written follows some of the files that a job writes.
type Written interface {
	// Pick returns the file to follow once the job has written at a path, or "".
	Pick(path string) string
	// Take gets the content of such a file, or a part of it, when that has changed, ahead of the output and the programs that follow the change.
	Take(path string, content []byte)
}

// writtenFiles follows the files that Job.Written picks. The job's own calls name them, so one that writes none costs nothing.
//
// A file may be gone again before it is read. So in the namespace lane a call that removes or overwrites one waits
// until it has been read, and gVisor sends the content as the file is closed.
type writtenFiles struct {
	Written
	links   *jobLinks
	watcher *watcher

	mu    sync.Mutex
	files []*writtenFile
	// changing says that one was opened or has changed since the last output.
	changing bool
}

type writtenFile struct {
	wire.Wanted
	sum [sha256.Size]byte
}

// observe takes each of the job's events, before it becomes activity.
func (w *writtenFiles) observe(e syscalls.Event) {
	if w == nil || e.Kind != syscalls.Write && e.Kind != syscalls.Exec && e.Kind != syscalls.Content || e.Errno != 0 {
		return
	}
	if e.Kind == syscalls.Content {
		if file := w.Pick(e.Target); file != "" { // gVisor goes by the name alone
			w.Take(file, e.Content)
		}
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if e.Kind == syscalls.Exec {
		w.read(w.files) // its arguments may come from one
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
	if w.changing = true; slices.ContainsFunc(w.files, func(f *writtenFile) bool { return f.Path == file }) {
		return
	}
	if len(w.files) == maxWritten {
		w.read(w.files[:maxWritten/2])
		w.files = w.files[maxWritten/2:]
	}
	w.files = append(w.files, &writtenFile{Wanted: wire.Wanted{Path: file}})
}

// rescue reads the files that a call is about to remove, move or overwrite.
func (w *writtenFiles) rescue(e syscalls.Event) {
	if w == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	var doomed []*writtenFile
	for _, f := range w.files {
		if f.Path == e.Target || e.To != "" && (f.Path == e.To || fspath.Within(f.Path, e.Target)) {
			doomed = append(doomed, f)
		}
	}
	w.read(doomed)
}

// catchUp passes on all that the job has written so far. With beforeOutput, a file that is being written first gets a moment.
func (w *writtenFiles) catchUp(beforeOutput bool) {
	if w == nil {
		return
	}
	w.watcher.await()
	w.mu.Lock()
	if beforeOutput && w.changing {
		w.changing = false
		time.Sleep(writeLag)
	}
	following := len(w.files) > 0
	w.read(w.files)
	w.mu.Unlock()
	if following {
		w.watcher.await() // for those that have gone meanwhile
	}
}

// read passes the changed files on. If the guest does not answer, its job is ending, and the run says why.
func (w *writtenFiles) read(files []*writtenFile) {
	if len(files) == 0 {
		return
	}
	stream, err := w.links.ask(wire.ReadFiles, 0, patience)
	if err != nil {
		return
	}
	defer func() { _ = stream.Close() }()
	wanted := make([]wire.Wanted, len(files))
	for i, f := range files {
		wanted[i] = f.Wanted
	}
	if gob.NewEncoder(stream).Encode(wanted) != nil {
		return
	}
	frames := wire.NewReader(stream)
	for _, f := range files {
		_, body, err := frames.Next()
		if err != nil {
			return
		}
		if len(body) >= len(f.Stamp) {
			content := body[copy(f.Stamp[:], body):]
			if sum := sha256.Sum256(content); sum != f.sum {
				f.sum, w.changing = sum, true
				w.Take(f.Path, content)
			}
		}
	}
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
