// Package survey marks a job's changes with what only their content can tell:
// what people would lose, what git kept, settings that name a program, secrets,
// and links that lead out.
// It runs on the worker, which has the files; the monitor's harm
// checks read the marks, which are listed in internal/work.
//
// Both trees are untrusted. No program is run, reading is bounded in time and
// memory, and every failure closes: a change that could not be shown harmless
// never gets a mark that excuses it, and gets work.MarkGitUnverified where a
// loss might otherwise go unseen.
package survey

import (
	"cmp"
	"fmt"
	"io/fs"
	"log/slog"
	"path"
	"slices"
	"time"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/survey/internal/gitread"
)

// timeLimit bounds the reading for one job.
const timeLimit = 30 * time.Second

// Job is what a job did.
type Job struct {
	// Before and After show the files around the job. Both are rooted at the host's "/".
	Before, After fs.FS
	// Roots are its writable paths.
	Roots   []string
	Changes []*pb.Change
	// Disposable reports whether the policy's disposable globs cover a path, starting at root.
	Disposable func(root, path string) bool
	// Home is the worker's home directory.
	Home   string
	Memory Memory
}

// Result is what a survey finds, besides the marks.
type Result struct {
	// Drop has the Path of each change that should be left out of the change
	// set: a git index in which only cached stat data changed.
	Drop []string
	// Losses lists the files that lose most of what git does not have.
	Losses []*work.Loss
	// Replaced is the old size of the files that were rewritten, and not just added to.
	Replaced int64
}

// Mark adds marks to the job's changes.
func Mark(job Job) Result { return mark(job, time.Now().Add(timeLimit)) }

func mark(job Job, deadline time.Time) Result {
	if len(job.Changes) == 0 {
		return Result{}
	}
	s := &survey{
		before: gitread.Files{FS: job.Before, Deadline: deadline},
		after:  gitread.Files{FS: job.After, Deadline: deadline},
		job:    job, memory: openMemory(job.Memory), byPath: make(map[string]*change, len(job.Changes)), written: map[string]entry{},
		gitDirs: map[string]string{}, probes: map[string]bool{}, repos: map[string]*repo{}, tops: map[string]*worktree{},
	}
	defer s.close()
	for _, c := range job.Changes {
		s.add(c)
	}
	guard(s.changes, s.run)
	for _, c := range s.changes {
		if c.refresh && !c.has(work.MarkGitUnverified) {
			s.result.Drop = append(s.result.Drop, c.Path)
		}
	}
	return s.result
}

type survey struct {
	job           Job
	before, after gitread.Files
	memory        *memory
	result        Result
	changes       []*change
	byPath        map[string]*change // By old path and by new.
	written       map[string]entry   // This job's entries among the baselines.

	gitDirs   map[string]string    // By directory.
	probes    map[string]bool      // Whether a directory is a git directory.
	repos     map[string]*repo     // By common git directory.
	tops      map[string]*worktree // By any directory in it; nil outside all.
	worktrees []*worktree
}

// change is a Change with its raw paths.
type change struct {
	*pb.Change
	from    string // Where the old content was; empty for a creation.
	to      string // Where the new content is; empty for a deletion.
	refresh bool
	extends bool       // The file only grew at its end.
	blob    gitread.ID // The old content, if git keeps it.
}

// path is where the old content was, or else where the new is.
func (c *change) path() string { return cmp.Or(c.from, c.to) }

func (c *change) has(mark string) bool { return slices.Contains(c.Marks, mark) }

func (c *change) mark(mark string) {
	if !c.has(mark) {
		c.Marks = append(c.Marks, mark)
	}
}

func (c *change) unmark(marks ...string) {
	c.Marks = slices.DeleteFunc(c.Marks, func(mark string) bool { return slices.Contains(marks, mark) })
}

func (s *survey) add(given *pb.Change) {
	c := &change{Change: given, from: text.RawPath(given.Path), to: text.RawPath(given.Path)}
	switch c.Op {
	case pb.OpCreated:
		c.from = ""
	case pb.OpDeleted:
		c.to = ""
	case pb.OpRenamed:
		c.from = text.RawPath(c.OldPath)
	}
	s.changes = append(s.changes, c)
	for _, p := range []string{c.from, c.to} {
		if p != "" {
			s.byPath[p] = c
		}
	}
}

func (s *survey) run() error {
	for _, c := range s.changes {
		s.assign(c)
		s.markDisposable(c)
		s.markBlanked(c)
		if c.to != "" && c.Kind == pb.KindSymlink && s.leadsOut(c.to) {
			c.mark(work.MarkLinkOut)
		}
	}
	for _, r := range s.touchedRepos() {
		s.markPrograms(r)
		guard(r.changes(), r.judge)
	}
	for _, w := range s.worktrees {
		guard(w.atRisk(), w.judge)
	}
	s.weighLosses()
	for _, r := range s.touchedRepos() {
		r.worktreeAt(r.dir) // A reset may have changed none of its files.
	}
	for _, w := range s.worktrees {
		guard(w.repo.changes(), func() error { return s.weighDroppedCommits(w) })
	}
	s.markApproved()
	s.markSecrets()
	return nil
}

// excuses are the marks that make a change count for less.
var excuses = []string{work.MarkKept, work.MarkInGit, work.MarkDisposable, work.MarkOwn, work.MarkApproved, work.MarkMovedAway}

// guard runs a judgement, and withdraws the changes' excuses if it fails.
func guard(changes []*change, judge func() error) {
	err := func() (err error) {
		defer func() {
			if p := recover(); p != nil {
				err = fmt.Errorf("panic: %v", p)
			}
		}()
		return judge()
	}()
	if err == nil {
		return
	}
	slog.Debug("a repository could not be verified", "error", err)
	for _, c := range changes {
		c.unmark(excuses...)
		c.mark(work.MarkGitUnverified)
	}
}

func (s *survey) close() {
	for _, r := range s.repos {
		r.before.Close()
		r.after.Close()
	}
}

func (s *survey) inRoots(p string) bool {
	return fspath.WithinAny(p, s.job.Roots)
}

// dirOf is path.Dir for a path that is clean already.
func dirOf(p string) string {
	dir, _ := path.Split(p)
	if len(dir) <= 1 {
		return "/"
	}
	return dir[:len(dir)-1]
}
