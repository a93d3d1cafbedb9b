//go:build linux

package promote

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/internal/atomicfile"
	"github.com/airlock/airlock/worker/internal/changeset"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
)

// Recover ends every transaction whose process died: it rolls back one without
// a receipt, and tidies up after one with. It waits for those still running.
// Apply and Undo do the same for their own roots. Then it brings the ledger up to date.
func (p *Promoter) Recover() error {
	names, err := p.names(journalDir)
	for _, name := range names {
		err = errors.Join(err, p.recover(name))
	}
	// A worker must be able to start on a full disk.
	if err := p.reconcile(); err != nil {
		slog.Warn("could not count all undo data against its budget yet", "error", err)
	}
	return err
}

// recover ends a transaction, with the others of its batch.
func (p *Promoter) recover(name string) error {
	var names, roots []string
	// The batch may grow while this waits for the locks, so it is read again under them.
	for held := false; !held; {
		unlock, err := p.lock(roots, names...)
		if err != nil {
			return err
		}
		journals, err := p.batchOf(name)
		held = true
		for _, j := range journals {
			if !slices.Contains(names, j.Name) {
				held, names, roots = false, append(names, j.Name), append(roots, j.rootPaths()...)
			}
		}
		if err == nil && held {
			_, err = p.finishAll(journals)
		}
		unlock()
		if err != nil {
			return fmt.Errorf("recover the interrupted promotion of %s: %w", name, err)
		}
	}
	return nil
}

// batchOf returns the journals that are left of a transaction's batch, in their order.
func (p *Promoter) batchOf(name string) (journals []*journal, err error) {
	own, err := p.read(journalDir, name)
	if err != nil || own == nil {
		return nil, err
	} else if own.Batch == "" {
		return []*journal{own}, nil
	}
	names, err := p.names(journalDir)
	for i := 0; err == nil && i < len(names); i++ {
		var j *journal
		if j, err = p.read(journalDir, names[i]); j != nil && j.Batch == own.Batch {
			journals = append(journals, j)
		}
	}
	slices.SortFunc(journals, func(a, b *journal) int { return a.Place - b.Place })
	return journals, err
}

// lockRecovered is lock, once no dead transaction has left its work under those locks.
func (p *Promoter) lockRecovered(roots []string, names ...string) (func(), error) {
	for {
		unlock, err := p.lock(roots, names...)
		if err != nil {
			return nil, err
		}
		dead := ""
		others, err := p.names(journalDir)
		for i := 0; err == nil && dead == "" && i < len(others); i++ {
			var j *journal
			if j, err = p.read(journalDir, others[i]); j != nil && (slices.Contains(names, j.Name) || j.overlaps(roots)) {
				dead = j.Name
			}
		}
		if err == nil && dead == "" {
			return unlock, nil
		}
		unlock()
		if err == nil {
			err = p.recover(dead)
		}
		if err != nil {
			return nil, err
		}
	}
}

// finishAll ends a batch in whatever state it is, and may be repeated. It writes no data, so it works on a full disk.
// No journal goes before every receipt is in place, so those that are left always show whether it committed.
func (p *Promoter) finishAll(journals []*journal) (committed bool, err error) {
	var drafts []string
	for _, j := range journals {
		receipt, err := p.read(receiptDir, j.Name)
		if err != nil {
			return committed, err
		}
		if receipt != nil && receipt.Undoing == j.Undoing {
			committed = true
		} else {
			drafts = append(drafts, j.Name)
		}
	}
	if !committed {
		slices.Reverse(journals)
	} else if len(drafts) > 0 {
		err = p.publish(receiptDir, drafts...)
	}
	for i := 0; err == nil && i < len(journals); i++ {
		err = p.finish(journals[i], committed)
	}
	return committed, err
}

// finish tidies up after one transaction, or rolls it back.
func (p *Promoter) finish(j *journal, committed bool) (err error) {
	rescue := false
	for _, log := range slices.Backward(j.Roots) {
		stranded, err := p.finishRoot(j, log, committed)
		if err != nil {
			return err
		}
		rescue = rescue || stranded && !log.Beside
	}
	if rescue {
		err = j.rescue(p.path(undoDir), j.Name, ".rescued-"+j.Name)
	} else if committed == j.Undoing {
		err = p.discard(p.path(undoDir), j.Name)
	}
	if err = errors.Join(err, p.checkpoint("finish")); err != nil {
		return err
	}
	files := []string{p.path(receiptDir, "."+j.Name), p.path(journalDir, "."+j.Name), p.path(journalDir, j.Name)}
	if committed {
		files = append(files, p.rollbackMark(j.Name))
	} else if j.PreparedAt != 0 {
		_ = os.Rename(p.path(journalDir, j.Name), p.rollbackMark(j.Name))
	}
	if err = removeFiles(files...); err != nil || j.Batch == "" || committed {
		return err
	}
	// The transactions before it are rolled back next, after which it must not be found again.
	return atomicfile.SyncDir(p.path(journalDir))
}

// rollbackMark is a file whose ctime says when a set that had passed its checks
// was last rolled back. Moving a file out and back changes its ctime, which the
// next try must not take for the host's doing. It is made by a rename, which needs no space.
func (p *Promoter) rollbackMark(name string) string { return p.path(journalDir, ".rolled-back-"+name) }

// rolledBackAt returns the time of that mark in Unix nanoseconds, or zero if there is none.
func (p *Promoter) rolledBackAt(name string) int64 {
	var mark unix.Stat_t
	if unix.Stat(p.rollbackMark(name), &mark) != nil {
		return 0
	}
	return mark.Ctim.Nano()
}

func removeFiles(files ...string) error {
	for _, file := range files {
		if err := os.Remove(file); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// finishRoot reports whether some of the host's files could not be put back.
func (p *Promoter) finishRoot(j *journal, log *rootLog, committed bool) (stranded bool, err error) {
	host, err := tree.Open(string(log.Path))
	if err != nil {
		return false, err
	}
	defer host.Close()
	// Without a journal on disk, the transaction has not touched the root.
	if _, err := os.Stat(p.path(journalDir, j.Name)); errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	dirs := log.Dirs
	if committed && !log.Beside {
		dirs = nil
	} else if committed {
		dirs = dirs[:1]
	}
	if err := unlockDirs(host, dirs); err != nil {
		return false, err
	}
	if !committed {
		if stranded, err = p.rollBack(j, log, host); err != nil {
			return false, err
		}
	}
	if log.Beside && stranded {
		err = j.rescue(string(log.Path), j.besideName(), j.besideName()+"-rescued")
	} else if log.Beside {
		err = p.discard(string(log.Path), j.besideName())
	}
	if err = errors.Join(err, setDirs(host, dirs, committed)); err != nil || committed != j.Undoing {
		return stranded, err
	}
	for _, made := range slices.Backward(log.Made) {
		if parent, err := tree.Open(path.Dir(string(made))); err == nil {
			// One that has gained a file stays.
			_ = parent.Rmdir(path.Base(string(made)))
			parent.Close()
		}
	}
	return stranded, nil
}

func (p *Promoter) rollBack(j *journal, log *rootLog, host *tree.Tree) (stranded bool, err error) {
	dir := p.path(undoDir, j.Name)
	if log.Beside {
		dir = host.Path(j.besideName())
	}
	work, err := tree.Open(dir)
	if err != nil || !work.Exists() {
		return false, err
	}
	defer work.Close()
	for _, s := range slices.Backward(log.Steps) {
		back, err := p.revert(j, s, host, work)
		if err != nil {
			return false, err
		}
		stranded = stranded || !back
	}
	return stranded, syncDirs(host, work, log.Dirs)
}

// revert takes back as much of a step as was done. It reports false if what
// went out cannot return, because the host has used its path since.
func (p *Promoter) revert(j *journal, s *step, host, work *tree.Tree) (bool, error) {
	file := string(s.Path)
	in, out := j.slots(s)
	slot, err := work.Lstat(in)
	if err == nil && slot.Kind != tree.None && slot.Ino != s.In {
		// The exchange was done, and nothing after it.
		slot, err = tree.Node{}, errors.Join(work.Move(in, work, out), p.checkpoint("revert"))
	}
	if err != nil {
		return false, err
	}
	have, err := host.Lstat(file)
	if err == nil && slot.Kind == tree.None && have.Kind != tree.None && have.Ino == s.In {
		var written string
		if written, err = writtenSince(host, file, j.PreparedAt); err == nil && written == "" {
			err = errors.Join(host.Move(file, work, in), p.checkpoint("revert"))
		}
	}
	if err != nil {
		return false, err
	}
	if old, err := work.Lstat(out); err != nil || old.Kind == tree.None {
		return true, err
	}
	err = work.Move(out, host, file)
	if parent, _ := host.Lstat(tree.Parent(file)); errors.Is(err, fs.ErrExist) || err != nil && parent.Kind != tree.Dir {
		return false, nil
	}
	return true, errors.Join(err, p.checkpoint("revert"))
}

// rescue keeps a directory of slots permanently, because it has the only copy of something.
func (j *journal) rescue(dir, name, as string) error {
	parent, err := tree.Open(dir)
	if err != nil {
		return err
	}
	defer parent.Close()
	as = fmt.Sprintf("%s-%d", as, changeset.Now().UnixNano())
	if err := parent.Move(name, parent, as); err != nil {
		return err
	}
	j.rescued = append(j.rescued, parent.Path(as))
	slog.Warn("a promotion was interrupted and its paths were written to since; the newer files stay, and the older ones are kept", "in", parent.Path(as))
	return nil
}

// gonePrefix marks a directory that is being removed.
const gonePrefix = ".gone-"

// discard removes a directory of slots. It goes all at once, so that no recovery or undo meets half of it.
func (p *Promoter) discard(dir, name string) error {
	parent, err := tree.Open(dir)
	if err != nil {
		return err
	}
	defer parent.Close()
	if err := parent.RemoveAll(gonePrefix + name); err != nil {
		return err
	}
	// It may be gone already, or a full disk may have no room for the new name.
	if err := parent.Move(name, parent, gonePrefix+name); err != nil {
		return parent.RemoveAll(name)
	}
	return errors.Join(p.checkpoint("discard"), parent.RemoveAll(gonePrefix+name))
}

// unlockDirs gives the owner, for now, the permissions to move files in and out of dirs.
func unlockDirs(host *tree.Tree, dirs []*dirLog) error {
	for _, d := range dirs {
		n, err := host.Lstat(string(d.Path))
		if err == nil && locked(n) {
			err = host.Chmod(string(d.Path), n.Mode|0o700)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// setDirs gives dirs their attributes of before or after the transaction, the deepest first.
func setDirs(host *tree.Tree, dirs []*dirLog, after bool) error {
	for _, d := range slices.Backward(dirs) {
		p, want := string(d.Path), d.Before
		if after {
			want = d.After
		}
		n, err := host.Lstat(p)
		if err == nil && want != nil && n.Kind == tree.Dir {
			if want.MTime != nil && n.MTime != *want.MTime {
				// Only its owner may set the time of a shared directory.
				_ = host.SetMTime(p, *want.MTime)
			}
			if n.Mode != want.Mode {
				err = host.Chmod(p, want.Mode)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// syncDirs makes the renames between a root and its slots durable.
func syncDirs(host, work *tree.Tree, dirs []*dirLog) error {
	paths := make([]string, len(dirs))
	for i, d := range dirs {
		paths[i] = string(d.Path)
	}
	return errors.Join(host.Sync(paths, work), work.Sync([]string{"."}, work))
}
