package image

import (
	"archive/tar"
	"cmp"
	"io"
	"maps"
	"slices"

	"github.com/klauspost/compress/zstd"
)

// walk visits all below a directory in the archive's order.
func walk(prefix string, dir *node, visit func(name string, n *node) error) error {
	for _, name := range slices.Sorted(maps.Keys(dir.children)) {
		n := dir.children[name].node
		if err := visit(prefix+name, n); err != nil {
			return err
		}
		if err := walk(prefix+name+"/", n, visit); err != nil {
			return err
		}
	}
	return nil
}

// Size returns how much disk the image takes when it is unpacked. Each entry counts as at least one block.
func (img *Image) Size() (bytes int64) {
	counted := map[*node]bool{}
	_ = walk("", img.files.root, func(_ string, n *node) error { // it returns no error
		bytes += block
		if !counted[n] && n.size > block {
			bytes, counted[n] = bytes+(n.size-1)/block*block, true
		}
		return nil
	})
	return bytes
}

// WriteArchive writes the image's files. The same image gives the same bytes.
func (img *Image) WriteArchive(w io.Writer) error {
	compressed, err := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest))
	if err != nil {
		return err
	}
	archive, first := tar.NewWriter(compressed), map[*node]string{}
	err = walk("", img.files.root, func(name string, n *node) error {
		h := &tar.Header{Typeflag: n.kind, Name: name, Mode: n.mode, ModTime: n.modified, Size: n.size, Linkname: n.target, Format: tar.FormatGNU}
		if earlier, ok := first[n]; ok {
			h.Typeflag, h.Linkname, h.Size = tar.TypeLink, earlier, 0
		} else if n.kind == tar.TypeReg {
			first[n] = name
		}
		if err := archive.WriteHeader(h); err != nil || h.Size == 0 {
			return err
		}
		_, err := io.Copy(archive, io.NewSectionReader(img.files.spool, n.offset, n.size))
		return err
	})
	if err == nil {
		err = archive.Close()
	}
	return cmp.Or(err, compressed.Close())
}
