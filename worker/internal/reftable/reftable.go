// Package reftable reads the references and logs of a git repository that keeps them in tables, as git 3 does.
//
// The tables are untrusted. Git finds a name by binary search while this package reads every record, so a table whose
// order, restart points or index would lead git elsewhere is refused. Google's reader trusts those, and the sizes too.
package reftable

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/airlock/airlock/internal/gitindex"
)

const (
	// List is the file in a stack's directory that names its tables, oldest first.
	List = "tables.list"
	// MaxBytes bounds a stack's files together, and separately what they expand to.
	MaxBytes  = 256 << 20
	maxTables = 1000
)

var errDamaged = errors.New("it is damaged")

// Ref has an object's raw name, or else the name of another reference.
type Ref struct {
	ID     gitindex.ID
	Target string
}

// Entry is one line of a reference's log. From and To are raw object names, or "" for none.
type Entry struct {
	From, To gitindex.ID
	When     time.Time
	Message  string
}

// Stack is what a directory of tables says.
type Stack struct {
	Refs map[string]Ref

	logs map[string]map[uint64]Entry // by reference and update index
	room int
}

// Read merges the tables of dir. read returns a file of at most MaxBytes.
func Read(dir string, read func(path string) ([]byte, error)) (*Stack, error) {
	s := &Stack{Refs: map[string]Ref{}, logs: map[string]map[uint64]Entry{}, room: MaxBytes}
	list, err := read(path.Join(dir, List))
	names := strings.Fields(string(list))
	if len(names) > maxTables {
		return s, fmt.Errorf("%s has more than %d tables", dir, maxTables)
	}
	for i := 0; i < len(names) && err == nil; i++ {
		var data []byte
		if strings.Contains(names[i], "/") {
			err = errDamaged
		} else if data, err = read(path.Join(dir, names[i])); err == nil {
			err = s.add(data)
		}
		if err != nil {
			err = fmt.Errorf("read the table %.80q in %s: %w", names[i], dir, err)
		}
	}
	return s, err
}

// Log returns a reference's log, oldest entry first.
func (s *Stack) Log(name string) (log []Entry) {
	for _, index := range slices.Sorted(maps.Keys(s.logs[name])) {
		log = append(log, s.logs[name][index])
	}
	return log
}

// table is one file, without its footer.
type table struct {
	*Stack
	data                      []byte
	header, blockSize, idSize int
}

func (s *Stack) add(data []byte) error {
	const positions = 5*8 + 4 // what a footer has after its copy of the header
	t := table{Stack: s, header: 24, idSize: 20}
	if bytes.HasPrefix(data, []byte("REFT\x02")) {
		t.header = 28
	} else if !bytes.HasPrefix(data, []byte("REFT\x01")) {
		return errors.New("its format is unknown")
	}
	if len(data) < 2*t.header+positions || !s.spend(len(data)) {
		return errDamaged
	}
	footer := data[len(data)-t.header-positions:]
	checked, sum := footer[:len(footer)-4], binary.BigEndian.Uint32(footer[len(footer)-4:])
	if !bytes.HasPrefix(footer, data[:t.header]) || crc32.ChecksumIEEE(checked) != sum {
		return errDamaged
	}
	if t.header == 28 && string(data[24:28]) == "s256" {
		t.idSize = 32
	}
	t.data, t.blockSize = data[:len(data)-len(footer)], uint24(data[5:])
	position := func(i int) int { return int(min(binary.BigEndian.Uint64(footer[t.header+8*i:]), MaxBytes)) }
	return cmp.Or(t.section(0, 'r', position(0), t.ref), t.section(position(3), 'g', position(4), t.log))
}

func (s *Stack) spend(n int) bool {
	s.room -= n
	return s.room >= 0
}

// section reads the blocks of one kind that start at a position, and checks their index, whose top level starts at root.
func (t table) section(at int, kind byte, root int, value func(key string, valueType byte, c *cursor)) error {
	// unlisted has the blocks that no index has named yet, with their last keys.
	type block struct {
		at   int
		last string
	}
	var unlisted []block
	last := ""
	for t.kindAt(at) == kind {
		next, err := t.block(at, func(key string, valueType byte, c *cursor) {
			c.failed = c.failed || key <= last
			last = key
			value(key, valueType, c)
		})
		if err != nil {
			return err
		}
		unlisted, at = append(unlisted, block{at, last}), next
	}
	for root != 0 && t.kindAt(at) == 'i' {
		next, err := t.block(at, func(key string, _ byte, c *cursor) {
			if c.failed = c.failed || len(unlisted) == 0 || unlisted[0] != (block{int(c.varint()), key}); !c.failed {
				unlisted, last = unlisted[1:], key
			}
		})
		if err != nil {
			return err
		}
		unlisted, at = append(unlisted, block{at, last}), next
	}
	if root != 0 && (len(unlisted) == 0 || unlisted[0].at != root || t.kindAt(root) != 'i') {
		return errDamaged
	}
	return nil
}

func (t table) ref(name string, valueType byte, c *cursor) {
	c.varint() // its update index
	switch valueType {
	case 0:
		delete(t.Refs, name)
	case 1, 2: // the second is followed by what a tag leads to
		t.Refs[name] = Ref{ID: c.id(t.idSize)}
		c.take(uint64(valueType-1) * uint64(t.idSize))
	case 3:
		t.Refs[name] = Ref{Target: string(c.take(c.varint()))}
	default:
		c.failed = true
	}
}

func (t table) log(key string, valueType byte, c *cursor) {
	name, suffix, _ := strings.Cut(key, "\x00")
	if c.failed = c.failed || len(suffix) != 8 || valueType > 1; c.failed {
		return
	}
	index := ^binary.BigEndian.Uint64([]byte(suffix))
	delete(t.logs[name], index)
	if valueType == 0 {
		return
	}
	e := Entry{From: c.id(t.idSize), To: c.id(t.idSize)}
	c.take(c.varint()) // the author's name
	c.take(c.varint()) // and address
	e.When = time.Unix(int64(c.varint()), 0)
	c.take(2) // the time zone
	e.Message = strings.TrimSpace(string(c.take(c.varint())))
	if e.From == "" && e.To == "" {
		return // it only says that the log exists
	}
	if t.logs[name] == nil {
		t.logs[name] = map[uint64]Entry{}
	}
	t.logs[name][index] = e
}
