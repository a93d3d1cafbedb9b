//go:build linux

package promote

import (
	"bytes"
	"fmt"
	"io"
	"math"

	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/worker/internal/changeset"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
)

// OpenBefore opens a file as it was before a set changed it. The path is as a Change has it. rounds is the number of the
// set's last undo request, and earlier names the held sets that it was made over. It never returns other bytes: it
// fails with [ErrUntouched], [ErrNoFileBefore] or [ErrBeforeGone].
func (p *Promoter) OpenBefore(name, file string, rounds int, earlier []string) (*changeset.File, error) {
	set, err := p.load(name)
	if err != nil {
		return nil, err
	} else if set == nil {
		return nil, ErrCollected
	}
	defer set.Close()
	part, rec := set.Lookup(file)
	if rec == nil {
		return nil, fmt.Errorf("%w: %s", ErrUntouched, text.Line(file))
	} else if rec.Old.Kind != tree.File {
		return nil, fmt.Errorf("%w: %s", ErrNoFileBefore, text.Line(file))
	}
	receipts, err := p.rounds(name, rounds)
	if err != nil {
		return nil, err
	}
	// untouchedUntil is when Airlock itself last moved the host's file, and with that its ctime.
	untouchedUntil := p.rolledBackAt(name)
	if receipt, err := p.read(receiptDir, name); err != nil {
		return nil, err
	} else if receipt != nil {
		receipts = append(receipts, receipt)
		untouchedUntil = max(untouchedUntil, p.promotedAt(name).UnixNano())
	}
	for _, receipt := range receipts {
		for _, log := range receipt.Roots {
			if slot := slotsOf(log).find(rec.Path); slot != "" && string(log.Path) == part.Real {
				if f := p.openIfSame(p.path(undoDir, receipt.Name), slot, &rec.Old, math.MaxInt64); f != nil {
					return f, nil
				}
			}
		}
	}
	if rec.Old.Size <= smallFile {
		if data := set.Bytes(&rec.Old); data != nil {
			return &changeset.File{SectionReader: io.NewSectionReader(bytes.NewReader(data), 0, rec.Old.Size), Closer: io.NopCloser(nil)}, nil
		}
	}
	if f := p.openIfSame(part.Real, rec.Path, &rec.Old, untouchedUntil); f != nil {
		return f, nil
	}
	for _, other := range earlier {
		if abs := text.Path(part.Abs(rec.Path)); p.writes(other, abs, rec.Old.Hash) {
			return p.store.OpenFile(other, abs)
		}
	}
	return nil, fmt.Errorf("%w: %s", ErrBeforeGone, text.Line(file))
}

// smallFile is the most that is read whole for each page.
const smallFile = 1 << 20

// writes reports whether a set leaves a file with that hash at the path.
func (p *Promoter) writes(name, file, hash string) bool {
	set, err := p.store.Load(name)
	if err != nil {
		return false
	}
	defer set.Close()
	_, rec := set.Lookup(file)
	return rec != nil && hash != "" && rec.New.Hash == hash
}

// openIfSame opens a file if it has the content of want. Where want has no hash, that
// takes the same size and time, and no change to the file after untouchedUntil.
func (p *Promoter) openIfSame(dir, rel string, want *changeset.State, untouchedUntil int64) *changeset.File {
	in, err := tree.Open(dir)
	if err != nil {
		return nil
	}
	defer in.Close()
	have, err := in.Lstat(rel)
	switch {
	case err != nil || have.Kind != tree.File || have.Size != want.Size:
		return nil
	case have.Ino == want.Ino && have.CTime == want.CTime:
	case want.Hash != "" && p.hash(in, rel, have) != want.Hash:
		return nil
	case want.Hash == "" && (!sameTime(want.MTime, have.MTime) || have.CTime > untouchedUntil):
		return nil
	}
	f, err := in.OpenFile(rel)
	if err != nil {
		return nil
	}
	return &changeset.File{SectionReader: io.NewSectionReader(f, 0, have.Size), Closer: f}
}

// hash spares a large file from being hashed again for each of its pages.
func (p *Promoter) hash(in *tree.Tree, rel string, n tree.Node) string {
	const most = 256
	if hash := p.hashes.Get(n); hash != "" {
		return hash
	}
	hash, err := changeset.HashFile(in, rel, n.Size)
	if err != nil {
		return ""
	}
	p.hashes.Put(n, hash, most)
	return hash
}
