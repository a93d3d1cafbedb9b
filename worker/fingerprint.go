//go:build linux

package worker

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/airlock/airlock/internal/protocol"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/changeset"
	"github.com/airlock/airlock/worker/internal/session"
)

// A network approval runs a job again, so it is bound to what the first run
// saw: were a script or a commit swapped in between, the approved request would
// carry something else. It is the content that counts, so that applying the
// session's held changes, which the job saw already, changes nothing.

// hashedUpTo is the size above which a file counts by its size and time.
const hashedUpTo = 256 << 20

// checkFingerprint refuses to use an approval once the job would see something else.
func (w *worker) checkFingerprint(ctx context.Context, p plan) error {
	if len(p.job.Opened()) == 0 {
		return nil
	}
	now, err := w.fingerprint(ctx, p)
	if err == nil && now != p.job.Saw {
		return protocol.Refusal(pb.CodeConflict,
			"its files or its session changed after it asked for the network, so the approval no longer fits and nothing was sent")
	}
	return err
}

func (w *worker) fingerprint(ctx context.Context, p plan) (string, error) {
	roots := p.roots
	if workspace := p.mounts.Workspace; workspace != "" && !p.mounts.Writable(workspace) {
		roots = append(slices.Clone(roots), workspace)
	}
	sum := sha256.New()
	_, _ = fmt.Fprintf(sum, "%q %q\n", p.directory(), p.state.Env)
	if prelude := p.state.Prelude(nil); prelude != "" || len(p.state.Unset) > 0 {
		_, _ = fmt.Fprintf(sum, "%q %q\n", prelude, p.state.Unset)
	}
	view := p.show(w.store.Begin(p.job.Run()+"-fingerprint", time.Now(), changeset.Limits{}), roots)
	defer view.Discard()
	for _, root := range roots {
		p.hashTree(ctx, sum, view.Before(), root)
	}
	if version := session.CacheOf(p.agentDir).Version(); version != "" {
		_, _ = fmt.Fprintln(sum, version)
	} else {
		hashStamps(sum, p.cache.Dir)
	}
	if p.session != nil {
		p.hashTree(ctx, sum, os.DirFS(p.session.Tmp()), "/")
		p.hashTree(ctx, sum, os.DirFS(p.session.Scratch()), "/")
	}
	if p.ownHome() {
		p.hashTree(ctx, sum, os.DirFS(p.session.Beside()), "/")
	}
	if p.image.delta != "" {
		hashStamps(sum, string(p.image.delta))
	}
	return fmt.Sprintf("sha256:%x", sum.Sum(nil)), ctx.Err()
}

// hashTree writes a tree's names, modes and content. An unreadable path is hashed as unreadable.
func (p plan) hashTree(ctx context.Context, sum io.Writer, tree fs.FS, root string) {
	_ = fs.WalkDir(tree, cmp.Or(strings.TrimPrefix(root, "/"), "."), func(name string, entry fs.DirEntry, err error) error {
		var info fs.FileInfo
		if err == nil {
			info, err = entry.Info()
		}
		hidden := slices.Contains(p.denied, "/"+name)
		switch {
		case ctx.Err() != nil:
			return fs.SkipAll
		case hidden && err == nil && info.IsDir():
			return fs.SkipDir
		case hidden, strings.HasSuffix(name, "/.git/index"): // any editor's `git status` rewrites the index
			return nil
		case err != nil:
			_, _ = fmt.Fprintf(sum, "%q unreadable\n", name)
			return nil
		}
		_, _ = fmt.Fprintf(sum, "%q %v ", name, info.Mode())
		switch {
		case info.Mode()&fs.ModeSymlink != 0:
			target, _ := fs.ReadLink(tree, name)
			_, _ = fmt.Fprintf(sum, "%q\n", target)
		case !info.Mode().IsRegular():
		case info.Size() > hashedUpTo:
			_, _ = fmt.Fprintln(sum, info.Size(), info.ModTime().UnixNano())
		default:
			_, _ = fmt.Fprintln(sum, info.Size())
			if file, err := tree.Open(name); err == nil {
				_, _ = io.Copy(sum, file)
				_ = file.Close()
			}
		}
		return nil
	})
}

// hashStamps writes each file's name and time of last change, which no job can
// set. That serves for the caches, which are large and change only through jobs.
func hashStamps(sum io.Writer, dir string) {
	_ = filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			stat, _ := info.Sys().(*syscall.Stat_t)
			_, _ = fmt.Fprintf(sum, "%q %d %v\n", strings.TrimPrefix(path, dir), stat.Ino, stat.Ctim)
		}
		return nil
	})
}
