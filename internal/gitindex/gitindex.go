// Package gitindex reads git's index. It is Airlock's own since its input is hostile, and since the Go client needs no more of git.
package gitindex

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// MaxBytes bounds an index. The modes are those of a submodule and of a directory.
const (
	MaxBytes    = 128 << 20
	ModeGitlink = 0o160000
	ModeTree    = 0o040000
)

// ID is an object's hash, in raw bytes.
type ID string

// Entry is a path of the index, without the stat data that a refresh renews.
type Entry struct {
	Name  string
	ID    ID
	Mode  uint32
	Flags uint32
}

// Unmerged reports whether the entry is one side of a conflict.
func (e Entry) Unmerged() bool { return e.Flags&0x3000 != 0 }

// IsBlob is false for a submodule and for a sparse directory.
func (e Entry) IsBlob() bool { return e.Mode != ModeGitlink && e.Mode != ModeTree }

// Index is git's staging area, sorted by name.
type Index []Entry

// Find returns the first entry of a path.
func (x Index) Find(name string) (Entry, bool) {
	i, ok := slices.BinarySearchFunc(x, name, func(e Entry, name string) int { return strings.Compare(e.Name, name) })
	if !ok {
		return Entry{}, false
	}
	return x[i], true
}

var errDamaged = errors.New("it is damaged")

// Parse reads an index whose hashes have idSize bytes.
func Parse(data []byte, idSize int) (Index, error) {
	if len(data) < 12+idSize || string(data[:4]) != "DIRC" {
		return nil, errDamaged
	}
	data = data[:len(data)-idSize]
	version, count := binary.BigEndian.Uint32(data[4:]), int(binary.BigEndian.Uint32(data[8:]))
	fixed := 40 + idSize + 2
	if version < 2 || version > 4 || count > len(data)/fixed {
		return nil, errDamaged
	}
	// Names and IDs are slices of this one string.
	text, index, at, previous, nameBytes := string(data), make(Index, 0, count), 12, "", 0
	for range count {
		start := at
		if at += fixed; at+2 > len(data) {
			return nil, errDamaged
		}
		e := Entry{
			ID:    ID(text[start+40 : at-2]),
			Mode:  binary.BigEndian.Uint32(data[start+24:]),
			Flags: uint32(binary.BigEndian.Uint16(data[at-2:])) &^ 0xfff,
		}
		if e.Flags&0x4000 != 0 {
			e.Flags |= uint32(binary.BigEndian.Uint16(data[at:])) << 16
			at += 2
		}
		shared := ""
		if version == 4 {
			strip, n := OffsetVarint(data[at:])
			if n == 0 || strip > int64(len(previous)) {
				return nil, errDamaged
			}
			shared, at = previous[:len(previous)-int(strip)], at+n
		}
		length := strings.IndexByte(text[at:], 0)
		if nameBytes += len(shared) + length; length < 0 || nameBytes > MaxBytes {
			return nil, errDamaged
		}
		e.Name, at = shared+text[at:at+length], at+length+1
		if e.Name < previous {
			return nil, errDamaged
		}
		if version < 4 {
			at = start + (at-start+7)&^7
		}
		index, previous = append(index, e), e.Name
	}
	for ; at+8 <= len(data); at += 8 + int(binary.BigEndian.Uint32(data[at+4:])) {
		// An extension in lower case changes what the entries mean.
		if extension := text[at : at+4]; extension[0] > 'Z' && extension != "sdir" {
			return nil, fmt.Errorf("its extension %q is not supported", extension)
		}
	}
	return index, nil
}

// OffsetVarint decodes git's big-endian number; n is 0 if there is none.
func OffsetVarint(data []byte) (value int64, n int) {
	for i, c := range data[:min(len(data), 8)] {
		value = value<<7 | int64(c&0x7f)
		if c&0x80 == 0 {
			return value, i + 1
		}
		value++
	}
	return 0, 0
}

// Same reports whether two index files can be read, and have the same entries.
func Same(a, b []byte) bool {
	x, errX := Parse(a, indexIDSize(a))
	y, errY := Parse(b, indexIDSize(b))
	return errX == nil && errY == nil && slices.Equal(x, y)
}

// Digest stands for an index's entries, and so stays the same when git only refreshes it. It is "" for what cannot be read.
func Digest(data []byte) string {
	index, err := Parse(data, indexIDSize(data))
	if err != nil {
		return ""
	}
	sum := sha256.New()
	for _, e := range index {
		_, _ = fmt.Fprintf(sum, "%o %x %x %s\x00", e.Mode, e.ID, e.Flags, e.Name)
	}
	return fmt.Sprintf("sha256:%x", sum.Sum(nil))
}

// DigestOf is Digest for a file of that path and size. It reads only one that may be an index.
func DigestOf(path string, size int64, file io.ReaderAt) string {
	if !strings.HasSuffix(path, "/index") || !strings.Contains("/"+path, "/.git/") || size > MaxBytes {
		return ""
	}
	data := make([]byte, size)
	if _, err := file.ReadAt(data, 0); err != nil {
		return ""
	}
	return Digest(data)
}

// indexIDSize tells a repository's hash by the checksum that ends its index.
func indexIDSize(data []byte) int {
	if end := len(data) - sha256.Size; end > 0 {
		if sum := sha256.Sum256(data[:end]); bytes.Equal(sum[:], data[end:]) {
			return sha256.Size
		}
	}
	return sha1.Size
}
