//go:build linux

package images

import (
	"archive/tar"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
)

const (
	block = 4096
	// maxWindow bounds the decoder's memory.
	maxWindow = 64 << 20
)

// unpack fills an empty directory from an archive of package image. That has been checked when it was
// made, but its hash is known only at its end. So nothing here follows a link or replaces a file.
func unpack(dir string, archive io.Reader, image *record.Image) error {
	root, err := tree.Open(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	sum := sha256.New()
	plain, err := zstd.NewReader(io.TeeReader(archive, sum), zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
	if err != nil {
		return err
	}
	defer plain.Close()
	dirs, err := extract(root, tar.NewReader(plain), image.Bytes)
	if err == nil {
		_, err = io.Copy(sum, archive) // what the decoder had no need to read
	}
	if err != nil {
		return err
	}
	if got := fmt.Sprintf("%x", sum.Sum(nil)); got != image.ArchiveSha256 {
		return fmt.Errorf("its stored files have the hash %s and should have %s; add it again", got, image.ArchiveSha256)
	}
	for _, d := range slices.Backward(dirs) {
		if err := root.SetAttrs(d.name, d.Node); err != nil {
			return err
		}
	}
	if err := errors.Join(root.Chmod(".", 0o755), furnish(root)); err != nil {
		return err
	}
	return syncAll(dir)
}

type directory struct {
	name string
	tree.Node
}

// extract makes entries until they take more than room. It returns the directories, whose attributes are still to be set.
func extract(root *tree.Tree, archive *tar.Reader, room int64) (dirs []directory, err error) {
	for {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return dirs, nil
		} else if err != nil {
			return nil, err
		}
		switch room -= max(h.Size, block); {
		case room < 0:
			return nil, errors.New("its files are larger than when it was added; add it again")
		case h.Name == "" || !tree.Valid(h.Name):
			return nil, fmt.Errorf("the name %.200q is not within it", h.Name)
		case h.Typeflag == tar.TypeLink && h.Linkname != "" && tree.Valid(h.Linkname):
			err = root.Link(h.Linkname, root, h.Name)
		default:
			err = root.Make(h.Name, nodeOf(h), func(f *os.File) error {
				_, err := io.Copy(f, archive)
				return err
			})
		}
		if err != nil {
			return nil, err
		}
		if h.Typeflag == tar.TypeDir {
			dirs = append(dirs, directory{h.Name, nodeOf(h)})
		}
	}
}

// nodeOf gives a header of any other type the kind None, which cannot be made.
func nodeOf(h *tar.Header) tree.Node {
	n := tree.Node{Mode: uint32(h.Mode) & 0o1777, Size: h.Size, Target: h.Linkname, MTime: tree.Nanos(h.ModTime.Unix(), 0)}
	switch n.UID, n.GID = tree.Self(); h.Typeflag {
	case tar.TypeDir:
		n.Kind = tree.Dir
	case tar.TypeReg:
		n.Kind = tree.File
	case tar.TypeSymlink:
		n.Kind = tree.Symlink
	}
	return n
}

// syncAll costs one flush, and not one for each file.
func syncAll(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(unix.Syncfs(int(f.Fd())), f.Close())
}
