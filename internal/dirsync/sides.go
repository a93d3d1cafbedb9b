package dirsync

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/airlock/airlock/internal/gitindex"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// maxEntries bounds a tree, and with it the memory of a transfer.
const maxEntries = 1_000_000

var errTooMany = protocol.Refusal(pb.CodeTooLarge, "a transfer holds at most %d files and directories; exclude some", maxEntries)

// scan adds to found what a local directory holds, and so on below it. wanted picks the paths.
func (t *transfer) scan(ctx context.Context, dir string, found tree, wanted func(p string) bool) error {
	file, err := t.root.Open(text.RawPath(dir))
	if err != nil {
		return err
	}
	names, err := file.Readdirnames(-1) // exactly as spelled, where the file system would ignore case
	if err = errors.Join(err, file.Close(), ctx.Err()); err != nil {
		return err
	}
	for _, name := range names {
		p := path.Join(dir, text.Path(name))
		if !wanted(p) {
			continue
		}
		e, err := t.look(p)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		found[p] = e
		if err == nil && len(found) > maxEntries {
			err = errTooMany
		}
		if err == nil && e.isDir() {
			err = t.scan(ctx, p, found, wanted)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// look describes a local path. It always reads a file: sizes and times can stay the same through an edit.
func (t *transfer) look(p string) (e entry, err error) {
	name := text.RawPath(p)
	info, err := t.root.Lstat(name)
	switch {
	case err != nil:
		return e, err
	case info.IsDir():
		return entry{Kind: pb.KindDirectory, Mode: uint32(info.Mode().Perm()) | 0o500}, nil // as the workspace keeps it
	case info.Mode()&fs.ModeSymlink != 0:
		target, err := t.root.Readlink(name)
		return entry{Kind: pb.KindSymlink, Target: text.Path(target)}, err
	case !info.Mode().IsRegular():
		return entry{Kind: pb.KindOther}, nil
	}
	file, err := t.root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return e, err
	}
	e = entry{Kind: pb.KindFile, Mode: uint32(info.Mode().Perm())}
	e.Hash, e.Size, err = protocol.Hash(file)
	e.Index, t.localTimes[p] = gitindex.DigestOf(p, e.Size, file), info.ModTime()
	return e, errors.Join(err, file.Close())
}

// entryOf converts a file from the wire, and keeps only the fields that matter for its kind.
func entryOf(file *pb.File) entry {
	switch mode := file.GetMode() & 0o777; file.Kind {
	case pb.KindNone:
		return entry{}
	case pb.KindDirectory:
		return entry{Kind: file.Kind, Mode: mode | 0o500}
	case pb.KindSymlink:
		return entry{Kind: file.Kind, Target: file.LinkTarget}
	case pb.KindFile:
		return entry{Kind: file.Kind, Mode: mode, Size: max(file.Size, 0), Hash: file.Hash, Index: file.GetIndexHash()}
	}
	return entry{Kind: pb.KindOther}
}

// list adds to found all that a directory of the workspace holds, and checks that it is a tree.
func (t *transfer) list(ctx context.Context, dir string, found tree) error {
	for q := (&pb.JobRequest{Path: dir, Hashes: true}); ; {
		page, err := t.ask(ctx, protocol.VerbList, q)
		if err != nil {
			return err
		}
		before := len(found)
		for _, file := range page.Files {
			p, raw := file.Path, text.RawPath(file.Path)
			plain := filepath.IsLocal(raw) && raw == path.Clean(raw) && raw != "." && !strings.ContainsRune(raw, 0) && text.Path(raw) == p
			if parent := path.Dir(p); !plain || parent != dir && !found[parent].isDir() || found[p].isDir() && file.Kind != pb.KindDirectory {
				return fmt.Errorf("the workspace lists %.200q, which is no path in one of its directories; if a job is changing them, try again", p)
			}
			found[p], t.remoteTimes[p] = entryOf(file), file.ModifiedAt.AsTime()
		}
		switch {
		case len(found) > maxEntries:
			return errTooMany
		case page.Next == nil:
			return nil
		case len(found) == before && page.GetNext() == q.After:
			return errors.New("the workspace's list does not end")
		}
		q.After = page.GetNext()
	}
}

// skipOthers removes sockets, devices and the like from a tree, since they cannot be transferred.
func (t *transfer) skipOthers(from tree) {
	for _, p := range from.paths() {
		if from[p].Kind == pb.KindOther {
			delete(from, p)
			if !t.excluded(p) {
				t.Skipped = append(t.Skipped, p)
			}
		}
	}
}

// fitting returns how many of the first files one message can name.
func fitting(files []*pb.File) (n int) {
	const most = protocol.MaxFiles / 2 // about what one reply describes
	for size := 0; n < min(len(files), most) && size < protocol.MaxData; n++ {
		size += len(files[n].Path) + len(files[n].Hash)
	}
	return n
}
