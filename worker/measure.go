//go:build linux

package worker

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/changeset"
	"github.com/airlock/airlock/worker/internal/sandbox"
	"github.com/airlock/airlock/worker/internal/survey"
)

const (
	// maxChanges bounds the paths of one change set, and with them a worker's memory.
	maxChanges = 1_000_000
	// listedFiles bounds, in bytes, the names that a result lists of a scratch directory.
	listedFiles = 16 << 10
)

func (r *run) changeLimits() changeset.Limits {
	return changeset.Limits{Bytes: r.rules.Limits.Disk, Entries: maxChanges}
}

// collect takes what the job wrote under one mount: a change to real files, or its own state.
func (r *run) collect(mount string, upper io.Reader) error {
	err := r.take(mount, upper)
	if errors.Is(err, changeset.ErrLimit) {
		r.overflow = true
		_, err = io.Copy(io.Discard, upper)
	}
	return err
}

func (r *run) take(mount string, upper io.Reader) error {
	switch {
	case slices.Contains(r.roots, mount):
		r.read[mount] = true
		return r.draft.Read(changeset.Root{Path: mount, Layer: r.layerOf(mount)}, upper)
	case mount != scratchDir:
		return r.spool(mount, upper)
	case r.session == nil:
		return r.draft.Read(changeset.Root{Path: mount}, upper)
	}
	// A session's scratch directory is both: its files can be fetched, and they stay.
	copied, copying := io.Pipe()
	spooled := make(chan error, 1)
	go func() {
		err := r.spool(mount, copied)
		_, _ = io.Copy(io.Discard, copied) // the draft must get to the end either way
		spooled <- err
	}()
	err := r.draft.Read(changeset.Root{Path: mount, Layer: r.session.Scratch()}, io.TeeReader(upper, copying))
	_ = copying.Close() // it cannot fail
	return errors.Join(err, <-spooled)
}

func (r *run) spool(mount string, upper io.Reader) error {
	name := fmt.Sprint(r.name, "-", len(r.spools))
	changed, err := r.store.Spool(name, upper, r.changeLimits())
	if changed && err == nil {
		r.spools[mount] = name
	}
	return err
}

// measure turns the draft into a sealed change set and its impact.
func (r *run) measure() error {
	result := r.job.Result
	result.Impact = &pb.Impact{}
	for _, root := range r.roots {
		r.report.Roots = append(r.report.Roots, text.Path(root))
	}
	if r.overflow {
		r.exceed(sandbox.LimitDisk)
		return nil
	}
	if err := r.noteSaw(); err != nil || r.draft.Empty() {
		return err
	}
	if path := r.draft.Covers(r.denied); path != "" {
		r.observe(&pb.Activity{Kind: "write", Layer: pb.LayerFilesystem, Blocked: true, Target: text.Path(path), Detail: "deny " + text.Path(path)})
		return protocol.Refusal(pb.CodePolicyDenied, "it changed, moved or removed %s, which the policy denies, so none of its changes can be applied", text.Line(path))
	}
	if err := r.survey(); err != nil || r.draft.Empty() {
		return err
	}
	digest, err := r.draft.Seal()
	if err != nil {
		return fmt.Errorf("keep the change set: %w", err)
	}
	if err := r.checkHost(); err != nil {
		return err
	}
	r.job.ChangeSet, r.report.Changes = r.name, r.draft.Changes()
	proto.Merge(result.Impact, r.draft.Impact())
	if r.report.Scratch {
		result.Files = writtenFiles(r.report.Changes)
		return nil
	}
	r.job.ChangeDigest = digest
	if err := r.reserveUndo(); err != nil {
		return err
	}
	return r.joinChain()
}

// survey adds to the changes what only their content and git can tell.
func (r *run) survey() error {
	roots := r.roots
	if r.report.Scratch {
		roots = []string{scratchDir}
	}
	for _, root := range r.roots {
		if !r.read[root] {
			if err := r.draft.Read(changeset.Root{Path: root, Layer: r.layerOf(root)}, nil); err != nil {
				return err
			}
		}
	}
	r.dropRefreshedIndexes()
	r.markProtected()
	found := survey.Mark(survey.Job{
		Before: r.draft.Before(), After: r.draft.After(), Roots: roots, Changes: r.draft.Changes(),
		Disposable: func(root, path string) bool { return r.rules.Disposable(r.home, root, path) },
		Home:       r.home, Memory: r.memory(),
	})
	r.report.Losses, r.job.Result.Impact.BytesReplaced = found.Losses, found.Replaced
	for _, path := range found.Drop {
		r.draft.Drop(path)
	}
	wiped := r.draft.Wiped()
	for _, root := range roots {
		if slices.Contains(wiped, root) || r.leftOnlyGit(root) {
			r.report.WipedRoots = append(r.report.WipedRoots, text.Path(root))
		}
	}
	return nil
}

// markProtected marks what only this host can tell: where the protected globs lead, and Airlock's own programs.
func (r *run) markProtected() {
	protected := func(path string) bool {
		path = text.RawPath(path)
		return path != "" && (slices.Contains(r.programs, path) || r.mounts.Protected(path))
	}
	for _, c := range r.draft.Changes() {
		if protected(c.Path) || protected(c.OldPath) {
			c.Marks = append(c.Marks, record.MarkProtected)
		}
	}
}

// leftOnlyGit reports whether the job removed all of a root but its git directory, as `rm -rf *` does.
func (r *run) leftOnlyGit(root string) bool {
	const fewest = 3 // below this, listing the root is not worth its cost
	if r.draft.Impact().FilesDeleted < fewest {
		return false
	}
	left, err := r.draft.After().ReadDir(strings.TrimPrefix(root, "/"))
	return err == nil && len(left) == 1 && left[0].Name() == ".git"
}

func writtenFiles(changes []*pb.Change) (names []string) {
	size := 0
	for _, change := range changes {
		if change.Kind != pb.KindFile || change.Op == pb.OpDeleted {
			continue
		}
		if size += len(change.Path); size > listedFiles {
			break
		}
		names = append(names, strings.TrimPrefix(change.Path, scratchDir+"/"))
	}
	return names
}
