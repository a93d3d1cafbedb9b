package dirsync

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"syscall"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Push sends what has changed in dir since the last push or pull. After an error, what was sent stays, and the next push
// goes on from there. The Transfer is nil only if nothing is known of the changes.
func Push(ctx context.Context, ask Ask, dir string, o Options) (*Transfer, error) {
	t, err := begin(ctx, ask, true, dir, o)
	if err != nil {
		return nil, err
	}
	defer func() { _ = t.root.Close() }()
	local := tree{}
	if err := t.scan(ctx, ".", local, func(p string) bool { return !t.excluded(p) }); err != nil {
		return nil, err
	}
	t.skipOthers(local)
	edits := touched(t.base, local, t.Reset, t.excluded)
	remote, arrived, err := t.stat(ctx, edits)
	if err != nil {
		return nil, err
	}
	changes, conflicts := merge(t.base, local, edits, remote, t.Force || t.Reset)
	t.Changes, t.Impact = describe(changes, remote)
	t.Conflicts = conflicts
	if len(conflicts) > 0 {
		return &t.Transfer, protocol.Refusal(pb.CodeConflict, "nothing was pushed, since these differ here, and were changed in the session too: %s", firstOf(conflicts))
	}
	if t.DryRun {
		return &t.Transfer, nil
	}
	if err = t.upload(ctx, changes, remote, arrived); err != nil {
		edits = nil // what did arrive has been noted
	}
	return &t.Transfer, cmp.Or(err, t.agreeOn(edits))
}

// uploadOf names the upload of a file that needs several pieces. The next try gives it the same name.
func uploadOf(p string, e entry) string {
	if e.Size <= protocol.MaxData {
		return ""
	}
	return nameFor(p + "\x00" + e.Hash)
}

// stat returns what merge must know of the workspace, and how much of each large file has arrived there before.
func (t *transfer) stat(ctx context.Context, edits tree) (remote tree, arrived map[string]int64, err error) {
	remote, arrived = tree{}, map[string]int64{}
	var asked []*pb.File
	for _, p := range slices.Sorted(maps.Keys(withParents(edits))) {
		asked = append(asked, &pb.File{Path: p, Upload: uploadOf(p, edits[p])})
	}
	for len(asked) > 0 && t.Workspace != nil { // a dry run may find none
		n := fitting(asked)
		page, err := t.ask(ctx, protocol.VerbStat, &pb.JobRequest{Files: asked[:n], Hashes: true})
		if err != nil {
			return nil, nil, err
		}
		if len(page.Files) == 0 || len(page.Files) > n {
			return nil, nil, errors.New("the workspace did not describe the files that were named")
		}
		for i, file := range page.Files {
			if e := entryOf(file); e.exists() {
				remote[asked[i].Path] = e
			}
			if file.Offset > 0 {
				arrived[asked[i].Path] = file.Offset
			}
		}
		// Paths below one that is not a directory there cannot exist, so a first push asks about few.
		last := asked[len(page.Files)-1].Path
		asked = slices.DeleteFunc(asked[len(page.Files):], func(next *pb.File) bool {
			dir := path.Dir(next.Path)
			return dir != "." && dir <= last && !remote[dir].isDir() && next.Upload == ""
		})
	}
	goes := func(p string) bool {
		want, edited := edits[p]
		return edited && remote[p].isDir() && !want.isDir()
	}
	for _, p := range edits.paths() {
		if goes(p) && !goes(path.Dir(p)) {
			if err := t.list(ctx, p, remote); err != nil {
				return nil, nil, err
			}
		}
	}
	return remote, arrived, nil
}

// batch gathers writes into messages.
type batch struct {
	*transfer
	changes tree
	times   map[string]time.Time
	files   []*pb.File
	size    int
}

func (b *batch) add(ctx context.Context, file *pb.File) error {
	size := proto.Size(file)
	if len(b.files) == protocol.MaxFiles || b.size+size > protocol.MaxData {
		if err := b.flush(ctx); err != nil {
			return err
		}
	}
	b.files, b.size = append(b.files, file), b.size+size
	return nil
}

func (b *batch) flush(ctx context.Context) error {
	if len(b.files) == 0 {
		return nil
	}
	if _, err := b.ask(ctx, protocol.VerbWrite, &pb.JobRequest{Files: b.files}); protocol.AsRefusal(err).GetCode() == pb.CodeDigestMismatch {
		return fmt.Errorf("a file changed while it was being pushed; push again: %w", err)
	} else if err != nil {
		return err
	}
	var sent int64
	for _, file := range b.files {
		sent += int64(len(file.Data))
		switch {
		case file.Kind == pb.KindNone:
			b.agree(file.Path, entry{})
		case !file.More:
			b.agree(file.Path, b.changes[file.Path])
		}
	}
	b.advance(sent, sent)
	b.files, b.size = nil, 0
	return nil
}

func (t *transfer) upload(ctx context.Context, changes, remote tree, arrived map[string]int64) error {
	b := &batch{transfer: t, changes: changes, times: times(changes, remote, t.localTimes, t.Workspace.UsedAt.AsTime())}
	t.total = t.Impact.BytesWritten
	renamed := renames(changes, remote)
	if err := b.addRenames(ctx, renamed); err != nil {
		return err
	}
	for _, c := range slices.Backward(t.Changes) {
		if c.Op == pb.OpDeleted {
			if err := b.add(ctx, &pb.File{Path: c.Path, Kind: pb.KindNone}); err != nil {
				return err
			}
		}
	}
	for _, p := range changes.paths() {
		var err error
		switch e := changes[p]; {
		case !e.exists(), renamed[p] != "":
		case e.Kind == pb.KindFile && !sameContent(e, remote[p]):
			err = b.addContent(ctx, p, e, min(arrived[p], e.Size))
		default:
			err = b.add(ctx, &pb.File{Path: p, Kind: e.Kind, Mode: &e.Mode, Hash: e.Hash, LinkTarget: e.Target})
		}
		if err != nil {
			return err
		}
	}
	return b.flush(ctx)
}

// addRenames sends each renamed file's directories before the rename. A directory that the rename made would have the
// default mode, and if the push were cut off then, a later pull would copy that mode to the local directory.
func (b *batch) addRenames(ctx context.Context, renamed map[string]string) (err error) {
	moved := tree{}
	for p := range renamed {
		moved[p] = b.changes[p]
	}
	for _, p := range slices.Sorted(maps.Keys(withParents(moved))) {
		if e := b.changes[p]; e.isDir() {
			err = b.add(ctx, &pb.File{Path: p, Kind: e.Kind, Mode: &e.Mode})
		} else if renamed[p] != "" {
			b.done += e.Size
			err = b.add(ctx, &pb.File{Path: p, Mode: &e.Mode, Hash: e.Hash, MovedFrom: renamed[p], ModifiedAt: timestamppb.New(b.times[p])})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// addContent sends a file from an offset on.
func (b *batch) addContent(ctx context.Context, p string, e entry, offset int64) error {
	file, err := b.root.OpenFile(text.RawPath(p), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	b.done += offset
	for more := true; more; {
		data := make([]byte, min(e.Size-offset, protocol.MaxData))
		if _, err := file.ReadAt(data, offset); errors.Is(err, io.EOF) {
			return fmt.Errorf("%s changed while it was being pushed; push again", text.Line(p))
		} else if err != nil {
			return err
		}
		more = offset+int64(len(data)) < e.Size
		piece := &pb.File{Path: p, Mode: &e.Mode, Size: e.Size, Hash: e.Hash, Upload: uploadOf(p, e), Offset: offset, Data: data, More: more}
		piece.ModifiedAt = timestamppb.New(b.times[p])
		if err := b.add(ctx, piece); err != nil {
			return err
		}
		offset += int64(len(data))
	}
	return nil
}
