package dirsync

import (
	"errors"
	"io"
	"os"
	"path"
	"syscall"

	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// renames maps each new file to a deleted one with the same content, on the receiving side. It takes only new paths that can
// be made before anything is deleted.
func renames(changes, to tree) map[string]string {
	going, from := map[string][]string{}, map[string]string{}
	paths := changes.paths()
	for _, p := range paths {
		if old := to[p]; old.Size > 0 && old.Hash != "" && changes[p].Kind != pb.KindFile {
			going[old.Hash] = append(going[old.Hash], p)
		}
	}
	for _, p := range paths {
		e := changes[p]
		free := len(going[e.Hash]) > 0 && !to[p].isDir() && to[p].Kind != pb.KindOther && !sameContent(e, to[p])
		for dir := path.Dir(p); free && dir != "."; dir = path.Dir(dir) {
			free = !to[dir].exists() || to[dir].isDir()
		}
		if free {
			from[p], going[e.Hash] = going[e.Hash][0], going[e.Hash][1:]
		}
	}
	return from
}

// copyIncoming takes an incoming file's content from a local one, which must stay until the pull is applied.
func (t *transfer) copyIncoming(source, p string, e entry) error {
	in, err := t.root.OpenFile(text.RawPath(source), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	out, err := t.root.OpenFile(incomingAt(p, e), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err == nil {
		_, err = io.Copy(out, io.LimitReader(in, e.Size))
		err = errors.Join(err, out.Close())
	}
	return errors.Join(err, in.Close())
}
