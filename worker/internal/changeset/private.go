//go:build linux

package changeset

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/internal/atomicfile"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
	"github.com/airlock/airlock/worker/internal/upper"
)

// ErrOverBudget says that a directory of private state outgrew its budget and was emptied.
var ErrOverBudget = errors.New("it outgrew its budget and was emptied")

// Spool keeps the stream of a job's private state, such as its HOME or /tmp,
// until [Merge] or [Store.DropSpool]. It reports whether the job changed
// anything there; if not, it does no I/O. A spool is neither hashed nor synced.
func (s *Store) Spool(name string, stream io.Reader, limits Limits) (bool, error) {
	file, err := s.path(spoolDir, name)
	if err != nil {
		return false, err
	}
	var temp *os.File
	var out *upper.Encoder
	in, spent := upper.NewReader(stream), newBudget(limits)
	root, _ := in.Next() // its error sticks
	err = in.Each(func(e upper.Entry) (err error) {
		if temp == nil {
			if temp, err = os.CreateTemp(filepath.Join(s.dir, tempDir), "spool"); err != nil {
				return err
			}
			out = upper.NewEncoder(temp)
			_ = out.Add(root) // likewise
		}
		if err := errors.Join(spent.spend(1, 0), out.Add(e)); err != nil {
			return err
		}
		return copyExtents(out, in, &spent)
	})
	if temp != nil {
		err = atomicfile.Commit(temp, file, cmp.Or(err, out.Close()))
	}
	if err != nil {
		return false, fmt.Errorf("keep the job's private state: %w", err)
	}
	return temp != nil, nil
}

func copyExtents(w io.WriterAt, in *upper.Reader, b *budget) error {
	end := int64(0)
	return in.Extents(func(offset int64, data []byte) error {
		// A piece after a gap takes a block of its own.
		if err := b.spend(0, int64(len(data))+min(offset-end, blockSize)); err != nil {
			return err
		}
		end = offset + int64(len(data))
		_, err := w.WriteAt(data, offset)
		return err
	})
}

// DropSpool deletes a spool, if it is there.
func (s *Store) DropSpool(name string) error { return s.remove(spoolDir, name) }

// SpoolFile returns the path of a spool, for [Merge] and [Lay]. The caller may rename it.
func (s *Store) SpoolFile(name string) string { return filepath.Join(s.dir, spoolDir, name) }

// Merge does to the plain directory dir what the spooled job did to its view of
// it, and deletes the spool. Without a spool it does nothing. It never follows
// a link, drops setuid and setgid from files, and gives all to dir's owner.
// Merges into one dir take turns, through the file dir + ".lock".
//
// Half a cache is worse than none. So dir is emptied if the merge fails or an
// earlier one was cut off, and also, with [ErrOverBudget], if dir now takes
// more than budgetBytes. A budget of zero means no bound.
func Merge(spoolFile, dir string, budgetBytes int64) error {
	if _, err := os.Stat(spoolFile); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := merge(spoolFile, filepath.Clean(dir), budgetBytes); err != nil {
		return fmt.Errorf("update %s: %w", dir, err)
	}
	return nil
}

// Lay adds a spool to a delta, so that the delta over dir shows what
// [Merge] would make of dir. It changes neither dir nor the spool.
func Lay(spoolFile, deltaDir, dir string) error {
	below, err := tree.Open(dir)
	if err != nil {
		return err
	}
	defer below.Close()
	return replayFile(spoolFile, deltaDir, below)
}

// Replay is [Merge] for a directory that must never be emptied. It keeps the spool, takes no lock and has no budget.
// One that failed or was cut off is finished by replaying the same spool again.
func Replay(spoolFile, dir string) error { return replayFile(spoolFile, dir, nil) }

func replayFile(spoolFile, dir string, below *tree.Tree) error {
	spool, err := os.Open(spoolFile)
	if err != nil {
		return err
	}
	defer func() { _ = spool.Close() }()
	spent := newBudget(Limits{Entries: 1 << 30})
	return build(dir, func(b *builder) error { return b.replay(upper.NewReader(spool), &spent, below) })
}

// The lock file holds an upper bound on the directory's size, so that most
// merges need not measure it, or unfinished while one runs. It is only a hint:
// anything else in it means that the size is unknown.
const unfinished = -1

func merge(file, dir string, budgetBytes int64) (err error) {
	b, err := openBuilder(dir)
	if err != nil {
		return err
	}
	defer b.Close()
	lock, err := os.OpenFile(dir+".lock", os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(lock.Fd()), unix.LOCK_EX)
	}
	if err != nil {
		return err
	}
	spool, err := os.Open(file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, spool.Close(), os.Remove(file)) }()

	note := func(size int64) error {
		_, err := lock.WriteAt(fmt.Appendf(nil, "v1 %20d\n", size), 0)
		return err
	}
	var size int64
	_, unknown := fmt.Fscanf(lock, "v1 %d", &size)
	if size == unfinished {
		size, err = 0, b.RemoveAll(".")
	}
	if err = errors.Join(err, note(unfinished)); err != nil {
		return err
	}
	spent := newBudget(Limits{Entries: 1 << 30})
	err = b.replay(upper.NewReader(spool), &spent, nil)
	size += spent.bytes + int64(spent.entries)*blockSize
	if err == nil && (unknown != nil || budgetBytes > 0 && size > budgetBytes) {
		if size, err = b.Usage("."); err == nil && budgetBytes > 0 && size > budgetBytes {
			err = fmt.Errorf("%w: %s of %s", ErrOverBudget, text.Bytes(size), text.Bytes(budgetBytes))
		}
	}
	if err != nil {
		if removeErr := b.RemoveAll("."); removeErr != nil {
			return errors.Join(err, removeErr)
		}
		size = 0
	}
	return errors.Join(err, b.finish(), note(size))
}

// replay builds a plain directory or, if below is set, a delta to lie over that.
func (b *builder) replay(in *upper.Reader, spent *budget, below *tree.Tree) error {
	top, err := b.Lstat(".")
	if err != nil {
		return err
	}
	// merged has the delta's directories through which something below shows.
	merged := map[string]bool{".": below != nil}
	_, _ = in.Next() // the root stays as it is, and an error sticks
	return in.Each(func(e upper.Entry) (err error) {
		spent.entries++
		n := tree.Node{
			Kind: entryKinds[e.Kind], Mode: e.Mode &^ 0o6000, UID: top.UID, GID: top.GID, Size: e.Size, Target: e.Target,
			MTime: tree.Nanos(e.ModTime.Unix(), int64(e.ModTime.Nanosecond())),
		}
		switch e.Kind {
		case upper.Dir:
			// What an ordinary user cannot list, it could not measure.
			n.Mode = e.Mode | 0o500
			if merged[tree.Parent(e.Path)] {
				merged[e.Path], err = b.deltaDir(e, n, below)
			} else {
				err = b.dir(e.Path, n, e.Opaque)
			}
		case upper.Whiteout:
			if merged[tree.Parent(e.Path)] {
				err = b.put(e.Path, tree.Node{Whiteout: true, UID: top.UID, GID: top.GID}, nil)
			} else {
				err = b.RemoveAll(e.Path) // overlayfs would list a whiteout in a directory that it does not merge
			}
		case upper.Hardlink:
			err = b.link(e.Target, e.Path)
		default:
			err = b.put(e.Path, n, func(f *os.File) error {
				e.SetMetadata(int(f.Fd()))
				return copyExtents(f, in, spent)
			})
		}
		return err
	})
}

// deltaDir makes a directory of a delta, and reports whether the one below shows through it.
func (b *builder) deltaDir(e upper.Entry, n tree.Node, below *tree.Tree) (merged bool, err error) {
	own, ownErr := b.Lstat(e.Path)
	under, underErr := below.Lstat(e.Path)
	if err := errors.Join(ownErr, underErr, b.dir(e.Path, n, e.Opaque)); err != nil || under.Kind != tree.Dir {
		return false, err
	}
	if e.Opaque || own.Kind != tree.None && own.Kind != tree.Dir {
		return false, b.SetOpaque(e.Path)
	}
	opaque, err := b.Opaque(e.Path)
	return !opaque, err
}
