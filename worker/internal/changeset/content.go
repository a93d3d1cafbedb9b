//go:build linux

package changeset

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"os"
	"sort"

	"github.com/airlock/airlock/worker/internal/changeset/tree"
	"github.com/airlock/airlock/worker/internal/upper"
)

const (
	// plainHashLimit is the largest file whose hash is the SHA-256 of its
	// bytes. A larger one is hashed by its blocks that are not all zeros, so
	// that a terabyte of hole costs nothing.
	plainHashLimit = 64 << 20
	blockSize      = 4096
)

var zeros [16 * blockSize]byte

// hasher hashes a file that is written to it at rising offsets.
type hasher struct {
	sum      hash.Hash
	size, at int64
	// block is the one that starts at `at`, for a file hashed by blocks.
	block []byte
}

func newHasher(size int64) *hasher {
	h := &hasher{sum: sha256.New(), size: size}
	if size > plainHashLimit {
		h.block = make([]byte, blockSize)
	}
	return h
}

func (h *hasher) WriteAt(p []byte, offset int64) (int, error) {
	if h.block == nil {
		h.padTo(offset)
		h.at += int64(len(p))
		return h.sum.Write(p)
	}
	for rest := p; len(rest) > 0; {
		if offset >= h.at+blockSize {
			h.flushBlock()
			h.at = offset - offset%blockSize
		}
		n := copy(h.block[offset-h.at:], rest)
		rest, offset = rest[n:], offset+int64(n)
	}
	return len(p), nil
}

func (h *hasher) padTo(offset int64) {
	for h.at < offset {
		n, _ := h.sum.Write(zeros[:min(int64(len(zeros)), offset-h.at)])
		h.at += int64(n)
	}
}

func (h *hasher) flushBlock() {
	if !bytes.Equal(h.block, zeros[:blockSize]) {
		h.sum.Write(binary.BigEndian.AppendUint64(nil, uint64(h.at)))
		h.sum.Write(h.block)
		clear(h.block)
	}
}

func (h *hasher) finish() string {
	if h.block == nil {
		h.padTo(h.size)
		return "sha256:" + hex.EncodeToString(h.sum.Sum(nil))
	}
	h.flushBlock()
	h.sum.Write(binary.BigEndian.AppendUint64(nil, uint64(h.size)))
	return "sha256-blocks:" + hex.EncodeToString(h.sum.Sum(nil))
}

// hashOf returns the hash that a set gives a file with this content.
func hashOf(data []byte) string {
	h := newHasher(int64(len(data)))
	_, _ = h.WriteAt(data, 0)
	return h.finish()
}

// HashFile returns the hash that a set would give the first size bytes of the file p.
func HashFile(t *tree.Tree, p string, size int64) (string, error) {
	f, err := t.OpenFile(p)
	if err != nil {
		return "", err
	}
	h := newHasher(size)
	err = upper.CopyData(h, f, size, make([]byte, min(size, 128<<10)))
	return h.finish(), errors.Join(err, f.Close())
}

// extent is a run of a file's data, and where the set's file has it.
type extent struct{ offset, length, stored int64 }

// blob reads one file's content out of a set.
type blob struct {
	from    io.ReaderAt
	extents []extent
}

func (b blob) ReadAt(p []byte, offset int64) (int, error) {
	clear(p)
	end := offset + int64(len(p))
	first := sort.Search(len(b.extents), func(i int) bool { return b.extents[i].offset+b.extents[i].length > offset })
	for _, e := range b.extents[first:] {
		if e.offset >= end {
			break
		}
		from, to := max(e.offset, offset), min(e.offset+e.length, end)
		if _, err := b.from.ReadAt(p[from-offset:to-offset], e.stored+from-e.offset); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

func (s *State) content(from io.ReaderAt) *io.SectionReader {
	return io.NewSectionReader(blob{from, s.extents()}, 0, s.Size)
}

// pack is the file of a set being written. It stays in memory while it is small.
type pack struct {
	dir     string
	file    *os.File
	flushed int64
	tail    []byte
}

func (p *pack) size() int64 { return p.flushed + int64(len(p.tail)) }

// add stores data that a file has at offset, and adds it to the file's extents.
func (p *pack) add(extents []extent, offset int64, data []byte) ([]extent, error) {
	if last := len(extents) - 1; last >= 0 && extents[last].offset+extents[last].length == offset {
		extents[last].length += int64(len(data))
	} else if len(data) > 0 {
		extents = append(extents, extent{offset, int64(len(data)), p.size()})
	}
	if p.tail = append(p.tail, data...); len(p.tail) < 1<<20 {
		return extents, nil
	}
	return extents, p.flush()
}

// keep stores data as all that the set has of a state's content.
func (p *pack) keep(s *State, data []byte) error {
	extents, err := p.add(nil, 0, data)
	s.kept = &extents
	return err
}

// rewind forgets what was added since the pack had the given size.
func (p *pack) rewind(size int64) {
	p.flushed = min(p.flushed, size)
	p.tail = p.tail[:size-p.flushed]
}

func (p *pack) flush() (err error) {
	if p.file == nil {
		if p.file, err = os.CreateTemp(p.dir, "draft"); err != nil {
			return err
		}
	}
	if _, err := p.file.WriteAt(p.tail, p.flushed); err != nil {
		return err
	}
	p.flushed, p.tail = p.size(), p.tail[:0]
	return nil
}

func (p *pack) ReadAt(b []byte, offset int64) (n int, err error) {
	if offset+int64(len(b)) > p.size() {
		return 0, os.ErrClosed
	}
	if offset < p.flushed {
		if n, err = p.file.ReadAt(b[:min(int64(len(b)), p.flushed-offset)], offset); err != nil || n == len(b) {
			return n, err
		}
	}
	return n + copy(b[n:], p.tail[offset+int64(n)-p.flushed:]), nil
}

func (p *pack) discard() {
	if p.file != nil {
		_ = p.file.Close()
		_ = os.Remove(p.file.Name())
	}
	*p = pack{}
}
