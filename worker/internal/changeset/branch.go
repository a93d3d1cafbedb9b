//go:build linux

package changeset

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/work"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
	"github.com/airlock/airlock/worker/internal/reftable"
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
	_, branch := branchOf(openRegular, c.Top)
	return branch
}

// Checkouts returns the working trees in which the set changes more than disposable paths.
func (s *Set) Checkouts() []Checkout { return s.checkouts }

// branchOf names what is checked out at top, or returns "" if that is no working tree. A commit does not change the name.
func branchOf(open opener, top string) (gitDir, branch string) {
	read := open.tail
	gitDir = path.Join(top, ".git")
	head := read(gitDir + "/HEAD")
	if head == "" {
		target, linked := strings.CutPrefix(read(gitDir), "gitdir: ")
		if !linked {
			return "", ""
		}
		gitDir = fspath.Resolve(top, target)
		head = read(gitDir + "/HEAD")
	}
	log := func() string { return read(gitDir + "/logs/HEAD") }
	if head == "ref: refs/heads/.invalid" {
		head, log = headInTables(open, gitDir)
	}
	if ref, ok := strings.CutPrefix(head, "ref: refs/"); ok {
		return gitDir, strings.TrimPrefix(ref, "heads/")
	}
	if !isObjectID(head) {
		return "", ""
	}
	// A detached HEAD moves with each commit, so it goes by the commit that was checked out.
	for _, line := range slices.Backward(strings.Split(log(), "\n")) {
		move, why, _ := strings.Cut(line, "\t")
		ids := strings.Fields(move)
		if len(ids) > 1 && isObjectID(ids[1]) && (strings.HasPrefix(why, "checkout:") || strings.HasPrefix(why, "rebase")) {
			head = ids[1]
			break
		}
	}
	return gitDir, "commit " + head[:12]
}

// headInTables returns HEAD and its log as their files would have them. Tables that cannot be read have neither.
func headInTables(open opener, gitDir string) (head string, log func() string) {
	stack, err := reftable.Read(gitDir+"/reftable", open.whole)
	if err != nil {
		return "", nil
	}
	if ref := stack.Refs["HEAD"]; ref.Target != "" {
		head = "ref: " + ref.Target
	} else {
		head = fmt.Sprintf("%x", ref.ID)
	}
	return head, func() string {
		var lines strings.Builder
		for _, e := range stack.Log("HEAD") {
			_, _ = fmt.Fprintf(&lines, "- %x\t%s\n", e.To, e.Message)
		}
		return lines.String()
	}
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

// opener opens a regular file, of the host or as a job saw it.
type opener func(abs string) (*os.File, error)

func (open opener) whole(abs string) ([]byte, error) {
	file, err := open(abs)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return io.ReadAll(io.LimitReader(file, reftable.MaxBytes))
}

// tail returns the end of a file, or "" if it cannot be read.
func (open opener) tail(abs string) string {
	const size = 64 << 10
	file, err := open(abs)
	if err != nil {
		return ""
	}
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
	_, c.Branch = branchOf(func(abs string) (*os.File, error) {
		file, held, err := d.openBefore(abs)
		c.Held = c.Held || held && !strings.HasSuffix(abs, "/logs/HEAD")
		return file, err
	}, top)
	if atStart := v.census.branch(top); atStart != "" && c.Branch != "" && !c.Held {
		c.Branch = atStart
	}
	return c
}

// openBefore is openRegular through the held deltas.
func (d *Draft) openBefore(abs string) (_ *os.File, held bool, _ error) {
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
			return nil, false, fs.ErrNotExist
		}
		file, err := p.view.source(p.before.held).OpenFile(p.rel)
		return file, err == nil && p.before.held, err
	}
	file, err := openRegular(abs)
	return file, false, err
}
