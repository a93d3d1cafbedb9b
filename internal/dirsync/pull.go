package dirsync

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"syscall"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// pullDir is in the directory while a pull is unfinished. Files arrive there, since only a rename replaces one whole.
const (
	pullDir     = ".airlock-pull"
	incomingDir = pullDir + "/new"
)

// Pull applies to dir what has changed in the workspace since the last push or pull, whole or not at all. After an
// error, the next pull keeps what has arrived, and if one is killed while it applies them, the next transfer finishes
// it. The Transfer is nil only if nothing is known of the changes.
func Pull(ctx context.Context, ask Ask, dir string, o Options) (*Transfer, error) {
	t, err := begin(ctx, ask, false, dir, o)
	if err != nil {
		return nil, err
	}
	defer func() { _ = t.root.Close() }()
	remote := tree{}
	if err := t.list(ctx, ".", remote); err != nil {
		return nil, err
	}
	t.skipOthers(remote)
	edits := touched(t.base, remote, false, t.excluded)
	changes, local, err := t.planPull(ctx, remote, edits)
	if err == nil && !t.Trust {
		err = t.checkTrust(ctx, changes, local, remote)
	}
	if err != nil || t.DryRun {
		return &t.Transfer, err
	}
	if len(changes) == 0 {
		return &t.Transfer, errors.Join(t.agreeOn(edits), t.clearPullDir())
	}
	if err := t.download(ctx, changes, local); errors.Is(err, syscall.ENOSPC) {
		return &t.Transfer, errors.Join(err, t.root.RemoveAll(incomingDir))
	} else if err != nil {
		return &t.Transfer, err
	}
	// The download may have taken long.
	still, local, err := t.planPull(ctx, remote, edits)
	if err == nil && !maps.Equal(still, changes) {
		err = protocol.Refusal(pb.CodeConflict, "nothing was applied, since the directory changed during the pull; pull again")
	}
	if err == nil {
		err = t.commit(ctx, edits, changes, local)
	}
	if err == nil {
		err = t.clearPullDir()
	}
	return &t.Transfer, err
}

// scanAround returns what merge must know of the directory, to make these edits there.
func (t *transfer) scanAround(ctx context.Context, edits tree) (tree, error) {
	local, concerned := tree{}, withParents(edits)
	return local, t.scan(ctx, ".", local, func(p string) bool {
		dir := path.Dir(p)
		want, edited := edits[dir]
		return concerned[p] || edited && !want.isDir() || dir != "." && !concerned[dir] // the last two lie in a directory that is to go
	})
}

// planPull looks at the local files that the edits concern, and describes what is to happen to them.
func (t *transfer) planPull(ctx context.Context, remote, edits tree) (changes, local tree, err error) {
	if local, err = t.scanAround(ctx, edits); err != nil {
		return nil, nil, err
	}
	changes, t.Conflicts = merge(t.base, remote, edits, local, t.Force)
	t.Changes, t.Impact = describe(changes, local)
	if len(t.Conflicts) > 0 {
		err = protocol.Refusal(pb.CodeConflict, "nothing was applied, since these differ in the session, and were changed here too: %s", firstOf(t.Conflicts))
	}
	return changes, local, err
}

// incomingAt is where a file arrives.
func incomingAt(p string, e entry) string { return incomingDir + "/" + nameFor(p+"\x00"+e.Hash) }

// download brings all new content into incomingDir, and checks it.
func (t *transfer) download(ctx context.Context, changes, local tree) error {
	if info, err := t.root.Lstat(pullDir); err == nil && !info.IsDir() {
		return fmt.Errorf("%s is in the way of the pull; remove it", pullDir)
	}
	if err := t.root.MkdirAll(incomingDir, 0o700); err != nil {
		return err
	}
	if err := t.root.WriteFile(pullDir+"/.gitignore", []byte("*\n"), 0o600); err != nil {
		return err
	}
	t.total = t.Impact.BytesWritten
	var asked []*pb.File
	renamed := renames(changes, local)
	for _, p := range changes.paths() {
		if e := changes[p]; e.Kind == pb.KindFile && !sameContent(e, local[p]) {
			if e.Hash == "" {
				return protocol.Refusal(pb.CodeTooLarge, "nothing was applied, since %s has %s, more than an agent may keep; exclude it", text.Line(p), text.Bytes(e.Size))
			}
			file := &pb.File{Path: p}
			if source, ok := renamed[p]; ok {
				if err := t.copyIncoming(source, p, e); err != nil {
					return err
				}
				file.Hash = e.Hash // it is asked for all the same, as the policy may mask it
			}
			if info, err := t.root.Lstat(incomingAt(p, e)); err == nil {
				file.Offset = min(info.Size(), e.Size)
			}
			asked, t.done = append(asked, file), t.done+file.Offset
		}
	}
	for len(asked) > 0 {
		n := 0 // no more than one reply can hold
		for size, most := int64(0), fitting(asked); n < most && size < protocol.MaxData; n++ {
			size += min(changes[asked[n].Path].Size-asked[n].Offset, protocol.MaxData)
		}
		page, err := t.ask(ctx, protocol.VerbRead, &pb.JobRequest{Files: asked[:n]})
		if err != nil {
			return err
		}
		if len(page.Files) == 0 || len(page.Files) > n {
			return errors.New("the workspace did not send the files that were named")
		}
		for _, piece := range page.Files {
			file := asked[0]
			if err := t.keep(file, changes[file.Path], piece, local[file.Path].exists()); err != nil {
				return err
			}
			t.advance(int64(len(piece.Data)), int64(len(piece.Data)))
			if piece.More {
				break
			}
			asked = asked[1:]
		}
	}
	return nil
}

// keep adds a piece to an incoming file, and moves the file's offset on. What is to replace a file must be durable.
func (t *transfer) keep(file *pb.File, e entry, piece *pb.File, durable bool) error {
	if piece.Masked {
		return protocol.Refusal(pb.CodePolicyDenied, "nothing was applied, since the policy masks a secret in %s; take it out, or exclude the file", text.Line(file.Path))
	}
	name, end := incomingAt(file.Path, e), file.Offset+int64(len(piece.Data))
	changed := func() error {
		if err := t.root.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return protocol.Refusal(pb.CodeConflict, "nothing was applied, since %s changed in the session during the pull; pull again, or exclude it", text.Line(file.Path))
	}
	// A file that has only grown, as a log does, is taken as it was listed.
	if end >= e.Size {
		piece.Data, piece.More, end = piece.Data[:e.Size-file.Offset], false, e.Size
	} else if !piece.More || len(piece.Data) == 0 {
		return changed()
	}
	out, err := t.root.OpenFile(name, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = out.WriteAt(piece.Data, file.Offset)
	hash := e.Hash
	file.Offset = end
	if err == nil && !piece.More {
		if hash, _, err = protocol.Hash(out); err == nil && durable {
			err = out.Sync()
		}
	}
	if err = errors.Join(err, out.Close()); err == nil && hash != e.Hash {
		return changed()
	}
	return err
}
