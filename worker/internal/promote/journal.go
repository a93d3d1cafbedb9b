//go:build linux

package promote

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/airlock/airlock/internal/atomicfile"
	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/worker/internal/changeset"
)

const journalVersion = 1

// journal says what a transaction may have done, and is written before it does it. It does not record progress: recovery
// works that out from where each inode is. A copy of it is the receipt.
type journal struct {
	Version int    `json:"version"`
	Name    string `json:"name"`
	Digest  string `json:"digest"`
	Undoing bool   `json:"undo,omitempty"`
	// PreparedAt is when preparing ended, in Unix nanoseconds.
	PreparedAt int64 `json:"staged,omitempty"`
	// Bytes is the size of what goes out.
	Bytes int64      `json:"bytes,omitempty"`
	Roots []*rootLog `json:"roots"`
	// Waived says that the undo data may be removed early, because a person approved the job without room for it.
	Waived bool `json:"waived,omitempty"`
	// Reverses is set if the transaction applies a reversal.
	Reverses *reversal `json:"reverses,omitempty"`
	// Batch is shared by the transactions that commit together, and Place is their order.
	Batch string `json:"batch,omitempty"`
	Place int    `json:"place,omitempty"`

	// rescued has the directories in which a rollback left what it could not put back.
	rescued []string
}

// reversal says what a set takes back of another. Its paths are absolute.
type reversal struct {
	Of string `json:"of"`
	// Only has the paths that were asked for, or none for all.
	Only []rawPath `json:"only,omitempty"`
	// These are as in an Outcome.
	Displaced []rawPath `json:"displaced,omitempty"`
	Left      []rawPath `json:"left,omitempty"`
	Missing   []rawPath `json:"missing,omitempty"`
}

type rootLog struct {
	Path rawPath `json:"path"`
	// Beside says that the store is on another mount, so the slots are in a hidden directory of the root.
	Beside bool `json:"beside,omitempty"`
	// Made has the absolute directories made for a root that was missing.
	Made []rawPath `json:"made,omitempty"`
	// Merged has the directories that the set creates but the host had by then.
	Merged []rawPath `json:"merged,omitempty"`
	Dirs   []*dirLog `json:"dirs,omitempty"`
	Steps  []*step   `json:"steps,omitempty"`
}

// step swaps one path, with all below it.
type step struct {
	Path rawPath `json:"path"`
	// Slot names the two places where the path's old and new states lie while they are not at the path.
	Slot string `json:"slot"`
	// In is the inode that comes in, or zero. Out says that something goes out.
	In  uint64 `json:"in,omitempty"`
	Out bool   `json:"out,omitempty"`
}

// dirLog is a directory whose mode or time the transaction may change. A side is nil if it is not there then.
type dirLog struct {
	Path   rawPath `json:"path"`
	Before *attrs  `json:"before,omitempty"`
	After  *attrs  `json:"after,omitempty"`
}

type attrs struct {
	Mode uint32 `json:"mode"`
	// MTime is nil to leave the time as it comes out.
	MTime *int64 `json:"mtime,omitempty"`
}

// rawPath keeps every byte of a name through JSON.
type rawPath string

func (p rawPath) MarshalText() ([]byte, error) { return []byte(text.Path(string(p))), nil }

func (p *rawPath) UnmarshalText(b []byte) error {
	*p = rawPath(text.RawPath(string(b)))
	return nil
}

// slots returns where a step's incoming and outgoing states lie.
func (j *journal) slots(s *step) (in, out string) {
	if j.Undoing {
		return s.Slot + ".old", s.Slot + ".new"
	}
	return s.Slot + ".new", s.Slot + ".old"
}

// besideName is the directory of slots within a root.
func (j *journal) besideName() string { return ".airlock-" + j.Name }

func (j *journal) rootPaths() []string {
	var paths []string
	for _, root := range j.Roots {
		paths = append(paths, string(root.Path))
	}
	return paths
}

func (j *journal) overlaps(roots []string) bool {
	for _, mine := range j.rootPaths() {
		for _, theirs := range roots {
			if fspath.Within(mine, theirs) || fspath.Within(theirs, mine) {
				return true
			}
		}
	}
	return false
}

// write stores j durably, as a journal or a receipt.
func (p *Promoter) write(dir string, j *journal) error {
	if err := p.draft(dir, j); err != nil {
		return err
	}
	return p.publish(dir, j.Name)
}

// draft writes j under a temporary name.
func (p *Promoter) draft(dir string, j *journal) error {
	j.Version = journalVersion
	f, err := os.OpenFile(p.path(dir, "."+j.Name), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err = errors.Join(json.NewEncoder(f).Encode(j), f.Sync(), f.Close()); err == nil {
		err = p.checkpoint("write " + dir)
	}
	if err != nil {
		_ = os.Remove(f.Name())
	}
	return err
}

// publish gives drafts their names, durably.
func (p *Promoter) publish(dir string, names ...string) error {
	for _, name := range names {
		if err := errors.Join(os.Rename(p.path(dir, "."+name), p.path(dir, name)), p.checkpoint("wrote "+dir)); err != nil {
			return errors.Join(err, atomicfile.SyncDir(p.path(dir)))
		}
	}
	return atomicfile.SyncDir(p.path(dir))
}

// read returns a journal or a receipt, or nil if there is none.
func (p *Promoter) read(dir, name string) (*journal, error) {
	data, err := os.ReadFile(p.path(dir, name))
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	j := new(journal)
	switch err = json.Unmarshal(data, j); {
	case j.Version > journalVersion:
		return nil, fmt.Errorf("%s has version %d: %w", p.path(dir, name), j.Version, changeset.ErrVersion)
	case err != nil || j.Name != name:
		return nil, fmt.Errorf("%s is damaged; check that job's files, then remove it: %w", p.path(dir, name), errors.Join(err, os.ErrInvalid))
	}
	return j, nil
}

// names lists a directory of the store, without its temporary files.
func (p *Promoter) names(dir string) (names []string, err error) {
	entries, err := os.ReadDir(p.path(dir))
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), ".") {
			names = append(names, entry.Name())
		}
	}
	return names, err
}
