package reftable

import (
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"io"
	"strings"

	"github.com/airlock/airlock/internal/gitindex"
)

func uint24(b []byte) int { return int(b[0])<<16 | int(b[1])<<8 | int(b[2]) }

// kindAt returns the kind of the block at a position, or 0. The first block begins with the file's header.
func (t table) kindAt(at int) byte {
	if at = max(at, t.header); at+4 > len(t.data) {
		return 0
	}
	return t.data[at]
}

// content returns a block with its records inflated, and the position of the next.
func (t table) content(at int) (block []byte, next int, err error) {
	start := max(at, t.header)
	size, records := uint24(t.data[start+1:]), start+4
	if at+size < records+2 {
		return nil, 0, errDamaged
	}
	if t.kindAt(at) != 'g' {
		if next = at + size; next > len(t.data) {
			return nil, 0, errDamaged
		}
		if next < len(t.data) && t.data[next] == 0 {
			next = max(next, at+t.blockSize) // it is padded
		}
		return t.data[at : at+size], next, nil
	}
	deflated := bytes.NewReader(t.data[records:])
	inflater, err := zlib.NewReader(deflated)
	if err != nil || !t.spend(size) {
		return nil, 0, errDamaged
	}
	out := bytes.NewBuffer(bytes.Clone(t.data[at:records]))
	if _, err := io.Copy(out, io.LimitReader(inflater, int64(size))); err != nil || out.Len() != size {
		return nil, 0, errDamaged
	}
	return out.Bytes(), len(t.data) - deflated.Len(), nil
}

// block has value read each record of the block at a position, and returns the position of the next.
func (t table) block(at int, value func(key string, valueType byte, c *cursor)) (next int, err error) {
	block, next, err := t.content(at)
	if err != nil {
		return 0, err
	}
	first := max(at, t.header) + 4 - at
	end := len(block) - 2 - 3*int(binary.BigEndian.Uint16(block[len(block)-2:]))
	if end <= first || end == len(block)-2 {
		return 0, errDamaged
	}
	c, restarts, key := &cursor{rest: block[first:end]}, block[end:len(block)-2], ""
	for len(c.rest) > 0 && !c.failed {
		offset := end - len(c.rest)
		shared, both := c.varint(), c.varint()
		if len(restarts) > 0 && uint24(restarts) == offset && shared == 0 {
			restarts = restarts[3:]
		}
		if shared > uint64(len(key)) || !t.spend(int(shared)+64) {
			return 0, errDamaged
		}
		key = key[:shared] + string(c.take(both>>3))
		value(key, byte(both&7), c)
	}
	if c.failed || len(restarts) > 0 {
		return 0, errDamaged
	}
	return next, nil
}

// cursor reads a block's records. Past their end it has failed, and gives zeros.
type cursor struct {
	rest   []byte
	failed bool
}

func (c *cursor) take(n uint64) (taken []byte) {
	if n > uint64(len(c.rest)) {
		c.failed = true
		return nil
	}
	taken, c.rest = c.rest[:n], c.rest[n:]
	return taken
}

// varint reads a number as packs write their offsets.
func (c *cursor) varint() uint64 {
	value, n := gitindex.OffsetVarint(c.rest)
	c.rest, c.failed = c.rest[n:], c.failed || n == 0
	return uint64(value)
}

func (c *cursor) id(size int) gitindex.ID {
	id := string(c.take(uint64(size)))
	if strings.Trim(id, "\x00") == "" {
		return ""
	}
	return gitindex.ID(id)
}
