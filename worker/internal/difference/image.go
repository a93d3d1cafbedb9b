package difference

import (
	"path"
	"strings"
	"sync/atomic"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/worker/internal/syscalls"
)

// Image watches a job in an image, where every write succeeds, for one that will not be where its sender expects it.
type Image struct {
	// Home and Workspace are the job's. Kept says that a session keeps the image's changes.
	Home, Workspace string
	Kept            bool
	// Near are the host's directories that the job could take for the real ones: the user's home, and the workspace's parent.
	Near []string

	first atomic.Pointer[string]
}

// Observe takes the job's events.
func (w *Image) Observe(e syscalls.Event, j syscalls.Judgement) {
	name := e.Target
	switch {
	case e.Kind != syscalls.Write || !e.Done || e.Errno != 0 || j.Notable || !path.IsAbs(name): // one to a host's path is notable
	case fspath.WithinAny(name, []string{w.Workspace, tmp, "/dev", "/proc", "/run"}):
	case strings.HasPrefix(name, w.Home+"/.") || strings.Contains(name, "cache"): // what tools keep for themselves
	case !w.Kept || fspath.WithinAny(name, w.Near) && !fspath.Within(name, w.Home):
		w.first.CompareAndSwap(nil, &name)
	}
}

// Sentences says what has become of such writes.
func (w *Image) Sentences() []string {
	name := w.first.Load()
	if name == nil {
		return nil
	}
	wrote := "it wrote " + text.Line(text.Clip(text.Path(*name), 200))
	if w.Kept {
		return []string{wrote + " in its session's image, and not on the host; to reach the host, list the directory under sandbox.filesystem.write"}
	}
	return []string{wrote + " in its image, whose changes only a session keeps"}
}
