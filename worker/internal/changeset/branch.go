//go:build linux

package changeset

import (
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/internal/work"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
)

// Checkout is a git working tree that a set changes, and the branch that the job found there.
type Checkout struct {
	// Top is absolute and free of links.
	Top, Branch string
	// Held says that a held job checks the branch out, so the host need not have it yet.
	Held bool
}

// Current returns the branch that the host has now, or "" if there is no repository.
func (c Checkout) Current() string {
	_, branch := branchOf(readTail, c.Top)
	return branch
}

// Checkouts returns the working trees in which the set changes more than disposable paths.
func (s *Set) Checkouts() []Checkout { return s.checkouts }

// branchOf names what is checked out at top, or returns "" if that is no working tree. A commit does not change the name.
func branchOf(read func(abs string) string, top string) (gitDir, branch string) {
	gitDir = path.Join(top, ".git")
	head := read(gitDir + "/HEAD")
	if head == "" {
		target, linked := strings.CutPrefix(read(gitDir), "gitdir: ")
		if !linked {
			return "", ""
		}
		if gitDir = path.Clean(target); !path.IsAbs(target) {
			gitDir = path.Join(top, target)
		}
		head = read(gitDir + "/HEAD")
	}
	if ref, ok := strings.CutPrefix(head, "ref: refs/"); ok {
		return gitDir, strings.TrimPrefix(ref, "heads/")
	}
	if !isObjectID(head) {
		return "", ""
	}
	// A detached HEAD moves with each commit, so it goes by the commit that was checked out.
	for _, line := range slices.Backward(strings.Split(read(gitDir+"/logs/HEAD"), "\n")) {
		move, why, _ := strings.Cut(line, "\t")
		ids := strings.Fields(move)
		if len(ids) > 1 && isObjectID(ids[1]) && (strings.HasPrefix(why, "checkout:") || strings.HasPrefix(why, "rebase")) {
			head = ids[1]
			break
		}
	}
	return gitDir, "commit " + head[:12]
}

func isObjectID(s string) bool {
	return (len(s) == 40 || len(s) == 64) && strings.Trim(s, "0123456789abcdef") == ""
}

// openRegular opens a file of the host. It never opens a pipe or a device.
func openRegular(abs string) (*os.File, error) {
	if info, err := os.Stat(abs); err != nil || !info.Mode().IsRegular() {
		return nil, fs.ErrNotExist
	}
	return os.OpenFile(abs, os.O_RDONLY|unix.O_NONBLOCK, 0)
}

// readTail returns the end of a file of the host, or "" if it cannot be read.
func readTail(abs string) string {
	file, err := openRegular(abs)
	if err != nil {
		return ""
	}
	return tailOf(file)
}

// tailOf closes the file.
func tailOf(file *os.File) string {
	const size = 64 << 10
	defer func() { _ = file.Close() }()
	_, _ = file.Seek(-size, io.SeekEnd) // a shorter file is read from its start
	data, _ := io.ReadAll(io.LimitReader(file, size))
	return strings.TrimSpace(string(data))
}

// findCheckouts lists the innermost working tree of each change that is not disposable.
func (d *Draft) findCheckouts() (found []Checkout) {
	for _, part := range d.parts {
		v := d.views[slices.IndexFunc(d.views, func(v *view) bool { return v.Path == part.Path })]
		disposable, visited := part.WithMark(work.MarkDisposable), map[string]bool{}
		for _, r := range part.Records {
			// What lies in a directory that comes or goes belongs with that directory.
			parent := part.Record(tree.Parent(r.Path))
			if r.Quiet || disposable[r] || parent.Old.Kind != parent.New.Kind {
				continue
			}
			for dir := absolute(part.Real, parent.Path); !visited[dir]; dir = path.Dir(dir) {
				visited[dir] = true
				if checkout := d.checkoutAt(v, dir); checkout.Branch != "" {
					found = append(found, checkout)
					break
				}
			}
		}
	}
	return found
}

func (d *Draft) checkoutAt(v *view, top string) Checkout {
	c := Checkout{Top: top}
	_, c.Branch = branchOf(func(abs string) string {
		content, held := d.readBefore(abs)
		c.Held = c.Held || held && !strings.HasSuffix(abs, "/logs/HEAD")
		return content
	}, top)
	if atStart := v.census.branch(top); atStart != "" && c.Branch != "" && !c.Held {
		c.Branch = atStart
	}
	return c
}

// readBefore is readTail through the held deltas.
func (d *Draft) readBefore(abs string) (content string, held bool) {
	for _, v := range d.views {
		if v.Delta == "" {
			continue
		}
		if _, err := v.top(); err != nil {
			continue
		}
		rel, within := relative(v.real, abs)
		if !within {
			continue
		}
		p, err := d.Before().resolve(v.Path[1:]+"/"+rel, false)
		if err != nil || p.node.Kind != tree.File {
			return "", false
		}
		file, err := p.view.source(p.before.held).OpenFile(p.rel)
		if err != nil {
			return "", false
		}
		return tailOf(file), p.before.held
	}
	return readTail(abs), false
}
