//go:build linux

package worker

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/routine"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
	"github.com/airlock/airlock/worker/internal/session"
	"github.com/airlock/airlock/worker/internal/share"
)

// idleSession is how long a session must have been unused before it may go to make room.
const idleSession = time.Hour

const (
	// approvalsDir, in an agent's directory, has the content that people have approved.
	approvalsDir = "approvals"
	// fewApprovals is the size up to which that is worth more than the room it takes.
	fewApprovals = 2 << 20
)

func (w *worker) ledger(agent string) share.Ledger {
	return share.Of(filepath.Join(w.data, "shares"), agent)
}

// trim removes what the agent no longer needs, down to the target, and returns what it then keeps.
func (w *worker) trim(agent string, target func(kept int64) int64) int64 {
	list := func() []share.Item {
		return slices.Concat(w.runItems(agent), w.sessionItems(agent), w.approvalItems(agent))
	}
	before, after, err := w.ledger(agent).Trim(w.group.Context, list, target)
	w.warn(err, "could not make room in an agent's share", "agent", agent)
	if after < before {
		w.Log.Info("removed an agent's oldest unneeded data", "agent", agent, "bytes", before-after)
	}
	return after
}

func (w *worker) agents() (names []string) {
	names, _ = fs.Glob(os.DirFS(w.agentDir("")), "*") // missing until the first job
	return names
}

// runFiles describes what is stored of a run: its output, and its change set.
func (w *worker) runFiles(run string) (logs []share.Item, set share.Item) {
	for _, stream := range []string{"stdout", "stderr"} {
		path := w.logFile(run, stream)
		if item := fileItem(path, func() error { return removeFile(path) }); item.Bytes > 0 {
			logs = append(logs, item)
		}
	}
	return logs, fileItem(w.store.File(run), func() error { return w.store.Remove(run) })
}

func fileItem(path string, remove func() error) share.Item {
	const block = 4096
	info, err := os.Stat(path)
	if err != nil {
		return share.Item{}
	}
	return share.Item{Bytes: max(info.Size(), block), Used: info.ModTime(), Remove: remove}
}

func removeFile(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// runItems lists the agent's output and change sets. A set that an apply has
// touched belongs to the undo data, which has a budget of its own.
func (w *worker) runItems(agent string) (items []share.Item) {
	ledger := w.ledger(agent)
	for _, run := range ledger.Runs() {
		own, set := w.runFiles(run)
		var j *record.Job
		var err error
		if len(own) > 0 || set.Bytes > 0 {
			j, err = w.lookUpExactly(record.JobOf(run))
		}
		if set.Bytes > 0 && j.GetAppliedAt() == nil && j.GetResult().GetChangeStatus() != pb.ChangeFailed {
			own = append(own, set)
		}
		needed := err != nil || job.PhaseOf(j).Open()
		for _, item := range own {
			if needed {
				item.Remove = nil
			}
			items = append(items, item)
		}
		if len(own) == 0 {
			ledger.Forget(run)
		}
	}
	return items
}

func (w *worker) sessionItems(agent string) (items []share.Item) {
	sessions, err := tree.Open(filepath.Join(w.agentDir(agent), "sessions"))
	if err != nil {
		return nil
	}
	defer sessions.Close()
	names, _ := sessions.List(".") // missing until the first
	for _, name := range names {
		size, _ := sessions.Usage(name) // a job may change it meanwhile; what was seen counts
		node, _ := sessions.Lstat(name)
		item := share.Item{Bytes: size, Used: time.Unix(0, node.MTime), Session: true}
		s := session.Of(w.agentDir(agent), name)
		// An own workspace may have the only copy of its agent's work.
		if state, _ := s.Peek(); state.Own == "" && time.Since(item.Used) > idleSession && !w.sessionInUse(agent, name) {
			item.Remove = func() error { return s.Remove(w.group.Context) }
		}
		items = append(items, item)
	}
	return items
}

// approvalItems lists the agent's approved content. It goes last of all, and people are then asked about it again.
func (w *worker) approvalItems(agent string) []share.Item {
	dir, err := tree.Open(w.agentDir(agent))
	if err != nil {
		return nil
	}
	defer dir.Close()
	size, _ := dir.Usage(approvalsDir) // a job may change it meanwhile; what was seen counts
	item := share.Item{Bytes: size, Used: time.Now(), Session: true}
	if size > fewApprovals {
		item.Remove = func() error { return os.RemoveAll(filepath.Join(w.agentDir(agent), approvalsDir)) }
	}
	return []share.Item{item}
}

// forgetCollected takes the runs whose files have been removed by age off the agent's ledger.
func (w *worker) forgetCollected(agent string) {
	ledger := w.ledger(agent)
	for _, run := range ledger.Runs() {
		if logs, set := w.runFiles(run); len(logs) == 0 && set.Bytes == 0 {
			ledger.Forget(run)
		}
	}
}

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
