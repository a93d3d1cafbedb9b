//go:build linux

package promote

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"sync"

	"github.com/airlock/airlock/internal/atomicfile"
)

// ledgerFile has the format's version in its name. All that it says can be worked out again from the store, and
// [Promoter.Recover] does so for what is missing, so it is never synced.
const ledgerFile = "ledger-v1"

// entry is what one name takes of the budget.
type entry struct {
	Name string `json:"name"`
	// Total is the bytes on disk, and Promised the part of them that must stay until it expires.
	Total    int64 `json:"total,omitempty"`
	Promised int64 `json:"promised,omitempty"`
	// At is the time of the receipt that was measured, in Unix nanoseconds. It is zero for a reservation.
	At     int64 `json:"at,omitempty"`
	Waived bool  `json:"waived,omitempty"`
}

// ledger is this process's copy of a file of entries, one a line, in which a name's last entry counts. Each
// process reads only what others have added since its last look, so a look costs the same in a store of any size.
type ledger struct {
	mu sync.Mutex
	// generation is the file's first line, which changes when it is rewritten.
	generation      string
	offset          int64
	lines           int
	entries         map[string]entry
	total, promised int64
	// file is open while the ledger is locked.
	file *os.File
}

// withLedger calls use with the ledger up to date, and locked against every process. Nothing else may be locked in use.
func (p *Promoter) withLedger(use func(*ledger) error) (err error) {
	l := &p.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	unlock, err := p.lock(nil, "."+ledgerFile)
	if err != nil {
		return err
	}
	defer unlock()
	if l.file, err = os.OpenFile(p.path(ledgerFile), os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		return fmt.Errorf("open the undo budget's ledger: %w", err)
	}
	if err = l.catchUp(); err == nil {
		err = use(l)
	}
	return errors.Join(err, l.file.Close())
}

func (l *ledger) catchUp() error {
	from := func(offset int64) *bufio.Reader {
		return bufio.NewReader(io.NewSectionReader(l.file, offset, math.MaxInt64-offset))
	}
	first, err := from(0).ReadString('\n')
	if errors.Is(err, io.EOF) {
		first = rand.Text() + "\n"
		_, err = l.file.WriteAt([]byte(first), 0)
	}
	if err != nil {
		return err
	}
	if first != l.generation {
		l.generation, l.offset, l.lines = first, int64(len(first)), 0
		l.entries, l.total, l.promised = map[string]entry{}, 0, 0
	}
	for lines := from(l.offset); ; {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return nil // The next entry is written over half a line.
		} else if err != nil {
			return err
		}
		var e entry
		if json.Unmarshal(line, &e) != nil {
			e = entry{}
		}
		l.note(e, len(line))
	}
}

func (l *ledger) note(e entry, length int) {
	old := l.entries[e.Name]
	l.total += e.Total - old.Total
	l.promised += e.Promised - old.Promised
	l.offset += int64(length)
	l.lines++
	if l.entries[e.Name] = e; e == (entry{Name: e.Name}) {
		delete(l.entries, e.Name)
	}
}

// put replaces a name's entry. One with nothing but the name removes it.
func (l *ledger) put(e entry) error {
	line, err := json.Marshal(e)
	if err != nil {
		return err
	}
	line = append(line, '\n')
	if _, err := l.file.WriteAt(line, l.offset); err != nil {
		return err
	}
	l.note(e, len(line))
	return nil
}

// compact rewrites a file that is mostly outdated lines.
func (l *ledger) compact() error {
	if l.lines <= 2*len(l.entries) {
		return nil
	}
	data := bytes.NewBufferString(rand.Text() + "\n")
	for _, e := range l.entries {
		if err := json.NewEncoder(data).Encode(e); err != nil {
			return err
		}
	}
	return atomicfile.WriteUnsynced(l.file.Name(), data.Bytes())
}
