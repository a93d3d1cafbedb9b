package gitread

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/go-git/go-git/v5/plumbing/format/packfile"

	"github.com/airlock/airlock/internal/gitindex"
)

const (
	maxPacks       = 128
	maxPackObjects = 2 << 20
	maxDeltaDepth  = 1000
	maxBaseBytes   = 64 << 20
	namesOffset    = 8 + 256*4
)

// pack is searched in place, so that one look-up does not load a large index.
type pack struct {
	index, data File
	idSize      int64
	fanout      [namesOffset]byte
}

type location struct {
	pack   *pack
	offset int64
}

func openPack(files Files, stem string, idSize int) (*pack, error) {
	p := &pack{idSize: int64(idSize)}
	var err error
	if p.index, err = files.Open(stem + ".idx"); err != nil {
		return nil, err
	}
	if p.data, err = files.Open(stem + ".pack"); err != nil {
		p.index.Close()
		return nil, err
	}
	var header [12]byte
	_, errIndex := p.index.ReadAt(p.fanout[:], 0)
	_, errData := p.data.ReadAt(header[:], 0)
	if errIndex != nil || errData != nil || string(p.fanout[:8]) != "\xfftOc\x00\x00\x00\x02" ||
		string(header[:4]) != "PACK" || int64(binary.BigEndian.Uint32(header[8:])) != p.upTo(255) {
		p.close()
		return nil, fmt.Errorf("reading %s.pack: %w", stem, errDamaged)
	}
	return p, nil
}

func (p *pack) close() {
	p.index.Close()
	p.data.Close()
}

// upTo counts the objects whose first byte is at most first.
func (p *pack) upTo(first int) int64 {
	if first < 0 {
		return 0
	}
	return int64(binary.BigEndian.Uint32(p.fanout[8+4*first:]))
}

func (p *pack) find(id ID) (offset int64, ok bool) {
	var buffer [32]byte
	for low, high := p.upTo(int(id[0])-1), p.upTo(int(id[0])); low < high; {
		middle, name := (low+high)/2, buffer[:p.idSize]
		if _, err := p.index.ReadAt(name, namesOffset+middle*p.idSize); err != nil {
			return 0, false
		}
		switch cmp.Compare(ID(name), id) {
		case -1:
			low = middle + 1
		case 1:
			high = middle
		default:
			return p.offsetOf(middle)
		}
	}
	return 0, false
}

func (p *pack) offsetOf(n int64) (int64, bool) {
	var buffer [8]byte
	table := namesOffset + p.upTo(255)*(p.idSize+4)
	if _, err := p.index.ReadAt(buffer[:4], table+4*n); err != nil {
		return 0, false
	}
	offset := int64(binary.BigEndian.Uint32(buffer[:]))
	if offset < 1<<31 {
		return offset, true
	}
	_, err := p.index.ReadAt(buffer[:], table+4*p.upTo(255)+8*(offset-1<<31))
	return int64(binary.BigEndian.Uint64(buffer[:])), err == nil
}

// Packed lists the objects of the pack at stem (its path without ".pack").
func (r *Repository) Packed(stem string) ([]ID, error) {
	p, err := openPack(r.files, stem, r.idSize)
	if err != nil {
		return nil, err
	}
	defer p.close()
	if p.upTo(255) > maxPackObjects {
		return nil, fmt.Errorf("%s.pack has more than %d objects", stem, maxPackObjects)
	}
	names := make([]byte, p.upTo(255)*p.idSize)
	if _, err := p.index.ReadAt(names, namesOffset); err != nil {
		return nil, err
	}
	ids := make([]ID, 0, p.upTo(255))
	for rest := ID(names); rest != ""; rest = rest[p.idSize:] {
		ids = append(ids, rest[:p.idSize])
	}
	return ids, nil
}

// Lacking returns those of the objects that are not Intact.
func (r *Repository) Lacking(ids []ID) (map[ID]bool, error) {
	// In the order of the pack, a delta's base is usually still in memory.
	type placed struct {
		id     ID
		offset int64
	}
	order := make([]placed, len(ids))
	for i, id := range ids {
		if r.files.Late() {
			return nil, ErrTime
		}
		packed, _ := r.locate(id)
		order[i] = placed{id, packed.offset}
	}
	slices.SortFunc(order, func(a, b placed) int { return cmp.Compare(a.offset, b.offset) })
	lacking := map[ID]bool{}
	for _, o := range order {
		if !r.Intact(o.id) {
			lacking[o.id] = true
		}
		if r.files.Late() {
			return nil, ErrTime
		}
	}
	return lacking, nil
}

func (r *Repository) streamPacked(at location, depth int, consume consumer) error {
	if r.files.Late() {
		return ErrTime
	}
	if depth > maxDeltaDepth || at.offset < 12 || at.offset >= at.pack.data.Size() {
		return errDamaged
	}
	if o, ok := r.bases[at]; ok {
		return consume(o.kind, int64(len(o.data)), bytes.NewReader(o.data))
	}
	var header [64]byte
	if _, err := at.pack.data.ReadAt(header[:], at.offset); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	code, size, n := header[0]>>4&7, int64(header[0]&15), 1
	for ; header[n-1]&0x80 != 0; n++ {
		if n == 8 {
			return errDamaged
		}
		size |= int64(header[n]&0x7f) << (7*n - 3)
	}
	// The base is read first, so that a long chain holds one delta at a time.
	var base object
	var err error
	switch code {
	case 1, 2, 3, 4:
	case 6:
		back, length := gitindex.OffsetVarint(header[n:])
		if n += length; back <= 0 {
			return errDamaged
		}
		err = r.streamPacked(location{at.pack, at.offset - back}, depth+1, base.fill)
	case 7:
		err = r.stream(ID(header[n:n+r.idSize]), depth+1, base.fill)
		n += r.idSize
	default:
		return errDamaged
	}
	if err != nil {
		return err
	}
	content, err := r.inflate(io.NewSectionReader(at.pack.data, at.offset+int64(n), at.pack.data.Size()))
	if err != nil {
		return err
	}
	var o object
	if code > 4 {
		o, err = patch(base, size, content)
	} else if kind := [...]string{1: Commit, 2: Tree, 3: Blob, 4: Tag}[code]; size > maxBaseBytes/8 {
		return consume(kind, size, content)
	} else {
		err = o.fill(kind, size, content)
	}
	if err != nil {
		return err
	}
	if r.files.Late() {
		return ErrTime
	}
	if r.baseBytes += len(o.data) + 128; r.bases == nil || r.baseBytes > maxBaseBytes {
		r.bases, r.baseBytes = map[location]object{}, len(o.data)
	}
	r.bases[at] = o
	return consume(o.kind, int64(len(o.data)), bytes.NewReader(o.data))
}

func patch(base object, size int64, content io.Reader) (object, error) {
	var delta object
	if err := delta.fill("", size, content); err != nil {
		return object{}, err
	}
	_, n := binary.Uvarint(delta.data)
	if result, m := binary.Uvarint(delta.data[max(n, 0):]); n <= 0 || m <= 0 || result > MaxObjectBytes {
		return object{}, errTooLarge
	}
	data, err := packfile.PatchDelta(base.data, delta.data)
	return object{base.kind, data}, err
}
