//go:build linux

// Package workspace serves an agent's file verbs on the directories that its session's jobs share.
//
// Jobs choose all that is in those directories. So the kernel never follows a link here: a link is read as text, and
// taken to mean what it would to a job. One that leads out of the shared directories is refused.
//
// The caller holds the session's lock on its files.
package workspace

import (
	"errors"
	"io/fs"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
)

// Files is one session's shared directories, for one verb.
type Files struct {
	// Denied are the paths of the workspace that nothing may be put at.
	Denied []string

	tree *tree.Tree
	// top is where relative paths start, and mounts maps it and the others to their names in the tree.
	top      string
	mounts   map[string]string
	noFollow bool
	// maxHashed keeps a sparse file from taking days.
	maxHashed int64
}

// Open opens a session's directory. shared maps the places where jobs see its directories to those; top is the workspace's.
// A file larger than maxHashed gets no hash.
func Open(dir, top string, shared map[string]string, noFollow bool, maxHashed int64) (*Files, error) {
	t, err := tree.Open(dir)
	f := &Files{tree: t, top: top, mounts: map[string]string{}, noFollow: noFollow, maxHashed: maxHashed}
	for mount, dir := range shared {
		f.mounts[mount] = filepath.Base(dir)
	}
	return f, err
}

// Close releases the directories.
func (f *Files) Close() { f.tree.Close() }

// locate returns the place in the tree of a clean path that jobs see, or "".
func (f *Files) locate(seen string) string {
	for mount, name := range f.mounts {
		if rest, ok := fspath.Below(seen, mount); ok {
			return name + rest
		}
	}
	return ""
}

// resolve returns the place in the tree of a path from the wire. last says whether a link at its end is followed too.
func (f *Files) resolve(given string, last bool) (string, error) {
	const maxLinks = 40 // as in Linux
	raw := text.RawPath(given)
	if len(raw) > protocol.MaxPath || strings.ContainsRune(raw, 0) {
		return "", protocol.Refusal(pb.CodeInvalidRequest, "the path %.80q is longer than %d bytes, or holds a NUL", given, protocol.MaxPath)
	}
	at, rest := f.top, strings.TrimRight(raw, "/")
	if path.IsAbs(raw) {
		at = "/"
	}
	for links := 0; rest != ""; {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		next := path.Join(at, name)
		var n tree.Node
		if place := f.locate(next); place != "" && !f.noFollow && (last || rest != "") {
			var err error
			if n, err = f.tree.Lstat(place); err != nil {
				return "", err
			}
		}
		if n.Kind != tree.Symlink {
			at = next
			continue
		}
		if links++; links > maxLinks {
			return "", syscall.ELOOP
		}
		if rest = strings.TrimRight(n.Target+"/"+rest, "/"); path.IsAbs(n.Target) {
			at = "/"
		}
	}
	if len(at) > protocol.MaxPath {
		return "", syscall.ENAMETOOLONG
	}
	if place := f.locate(at); place != "" {
		return place, nil
	}
	return "", protocol.Refusal(pb.CodeBadWorkspace, "%s leads to %s, outside the session's workspace %s and its /tmp", shown(given), shown(text.Path(at)), f.top)
}

func shown(path string) string { return text.Line(text.Clip(path, 300)) }

// refusal words an error for the agent, without the host's paths. It keeps a full disk recognisable.
func refusal(given string, err error) error {
	errno, known := errors.AsType[syscall.Errno](err)
	switch {
	case !known, errno == syscall.ENOSPC, errno == syscall.EDQUOT, errno == syscall.EIO:
		return err
	case errors.Is(errno, fs.ErrNotExist):
		return protocol.Refusal(pb.CodeNotFound, "%s: %v", shown(given), errno)
	}
	return protocol.Refusal(pb.CodeInvalidRequest, "%s: %v", shown(given), errno)
}

// permitted runs do while the owner has these permission bits on a place. A job may have taken them from a worker that is not root.
func (f *Files) permitted(place string, bits uint32, do func() error) error {
	n, err := f.tree.Lstat(place)
	if err != nil || n.Mode&bits == bits || n.Kind != tree.File && n.Kind != tree.Dir || tree.Privileged() {
		return errors.Join(err, do())
	}
	if err := f.tree.Chmod(place, n.Mode|bits); err != nil {
		return err
	}
	return errors.Join(do(), f.tree.Chmod(place, n.Mode))
}
