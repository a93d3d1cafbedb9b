//go:build linux

package worker

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/airlock/airlock/internal/routine"
	"github.com/airlock/airlock/internal/work"
	"github.com/airlock/airlock/worker/internal/session"
)

// collectGarbage removes old output, change sets, undo data and sessions. It
// never touches what belongs to an open job.
func (w *worker) collectGarbage() {
	w.group.Every(5*time.Second, w.relieveDisk)
	keep := w.Config.Retention
	every := max(min(keep.Output, keep.Undo, w.Config.Review.SessionIdle, 50*time.Minute)/10, time.Second)
	for pause := min(every, 10*time.Second); routine.Sleep(w.group.Context, pause); pause = every {
		if w.call(w.group.Context, work.OnQuery, &work.Query{}, &work.Jobs{}) != nil {
			continue // only a monitor can say which jobs are open
		}
		w.collectImages(w.group.Context)
		err := errors.Join(w.promoter.Collect(w.isOpen, keep.Undo), w.collectLogs(), w.collectAgents())
		w.warn(err, "could not remove all old data")
	}
}

func (w *worker) collectLogs() error {
	entries, err := os.ReadDir(w.logDir())
	for _, entry := range entries {
		maxAge := w.Config.Retention.Output
		if strings.HasSuffix(entry.Name(), diffSuffix) {
			maxAge = 10 * time.Minute // it is made again on demand
		}
		if info, statErr := entry.Info(); statErr == nil && time.Since(info.ModTime()) > maxAge && !w.isOpen(entry.Name()) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(w.logDir(), entry.Name())))
		}
	}
	return err
}

func (w *worker) collectAgents() (err error) {
	for _, agent := range w.agents() {
		inUse := func(name string) bool { return w.sessionInUse(agent, name) }
		err = errors.Join(err, session.Collect(w.group.Context, w.agentDir(agent), w.Config.Review.SessionIdle, inUse))
		w.forgetCollected(agent)
	}
	return err
}
