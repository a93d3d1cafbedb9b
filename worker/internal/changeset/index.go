//go:build linux

package changeset

import (
	"bytes"
	"io"
	"path"

	"github.com/airlock/airlock/worker/internal/changeset/tree"
)

// keepOldIndex stores the whole git index that the job replaced, so that an apply can tell whether the host has
// only refreshed it since. If the host replaced it while the job ran, that is the one from the job's start.
func (c *comparison) keepOldIndex(r *Record) error {
	if path.Base(r.Path) != "index" || r.Old.Kind != tree.File || r.New.Kind != tree.File || r.Old.Size > plainHashLimit {
		return nil
	}
	var data []byte
	if r.Stale {
		data = c.view.census.readIndex(r.Path, c.started)
	} else {
		data, _ = readSmall(c.view.source(r.Old.Ino == 0), r.Path, r.Old.Size)
	}
	if !bytes.HasPrefix(data, []byte("DIRC")) {
		return nil
	}
	r.Old.Size, r.Old.Hash = int64(len(data)), hashOf(data)
	return c.pack.keep(&r.Old, data)
}

// readIndex returns the git index that was at a path of the root before the job started, or nil.
func (c *census) readIndex(p string, started int64) []byte {
	file := c.index(p)
	about, err := file.Stat()
	if err != nil || about.ModTime().UnixNano() >= started || about.Size() > plainHashLimit {
		return nil
	}
	data, err := io.ReadAll(io.NewSectionReader(file, 0, about.Size()))
	if err != nil {
		return nil
	}
	return data
}
