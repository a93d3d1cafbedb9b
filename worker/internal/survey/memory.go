package survey

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/airlock/airlock/worker/internal/survey/internal/gitread"
	"github.com/airlock/airlock/worker/internal/survey/internal/ledger"
)

// Memory is what earlier jobs left for a survey. It is written before the gate
// decides, and an entry counts only while its run stands and the file still has
// the content that it names. So nothing needs to be told of a rejection, an
// undo, a crash or an edit on the host.
type Memory struct {
	// Run is the run that is surveyed. If it is empty, nothing is written.
	Run Run
	// Stands reports whether an earlier run's changes were applied, or are held beneath this one's.
	Stands func(Run) bool
	// Baselines is the session's directory for them. It is empty without a session.
	Baselines string
	// Approvals is the agent's directory for the content that has passed the gate.
	Approvals string
	// Reserve, if set, is told about how many bytes are to be stored, and may refuse them.
	Reserve func(bytes int) error
}

// Run names a run, and its job.
type Run struct {
	Job  string `json:"job"`
	Name string `json:"name"`
}

// entry says that a run left a path with some content.
type entry struct {
	Run     Run    `json:"run"`
	Content string `json:"content,omitempty"`
	// Baseline is nil for a file that the session made.
	Baseline *baseline `json:"baseline,omitempty"`
}

func (e entry) size() int {
	const fixed = 256 // more than the run, the content's hash and the field names take
	if e.Baseline == nil {
		return fixed
	}
	data, _ := json.Marshal(e.Baseline) // it has nothing that could fail
	return fixed + len(data)
}

// memory is an open Memory. A ledger is nil if there is none.
type memory struct {
	Memory
	baselines, approvals *ledger.Ledger[entry]
	standing             map[Run]bool
	// unsaved is at least the size of the entries that were added since the last save.
	unsaved int
}

func openMemory(given Memory) *memory {
	m := &memory{Memory: given, standing: map[Run]bool{}}
	if m.Baselines != "" {
		m.baselines = ledger.Open[entry](m.Baselines)
	}
	if m.Approvals != "" {
		m.approvals = ledger.Open[entry](m.Approvals)
	}
	return m
}

func (m *memory) stands(e entry) bool {
	if _, known := m.standing[e.Run]; !known {
		m.standing[e.Run] = m.Stands(e.Run)
	}
	return m.standing[e.Run]
}

// find returns the newest of the entries that stands and has the content, or nil.
func (m *memory) find(entries []entry, content string) *entry {
	for i, e := range slices.Backward(entries) {
		if e.Content == content && m.stands(e) {
			return &entries[i]
		}
	}
	return nil
}

// add appends entries to a path's. Of the older ones it keeps the last few, and the first that each test picks.
func (m *memory) add(to *ledger.Ledger[entry], path string, few int, added []entry, keep ...func(entry) bool) {
	if to == nil || m.Run == (Run{}) {
		return
	}
	for _, e := range added {
		m.unsaved += len(path) + e.size()
	}
	to.Edit(path, func(old []entry) (kept []entry) {
		for i, e := range old {
			picks := func(test func(entry) bool) bool { return slices.IndexFunc(old, test) == i }
			if i >= len(old)-few || slices.ContainsFunc(keep, picks) {
				kept = append(kept, e)
			}
		}
		return append(kept, added...)
	})
}

func (m *memory) save(l *ledger.Ledger[entry], files gitread.Files) error {
	size := m.unsaved
	if m.unsaved = 0; size == 0 {
		return nil
	}
	if m.Reserve != nil {
		if err := m.Reserve(size); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithDeadline(context.Background(), files.Deadline)
	defer cancel()
	return l.Save(ctx)
}

// maxHashedBytes is the largest file that is known by all of its bytes, as it is in a Change's Hash.
const maxHashedBytes = 64 << 20

// contentOf names what a path holds: a link's target, or a file's bytes.
func contentOf(files gitread.Files, p string) (string, error) {
	if info := files.Lstat(p); info != nil && info.Mode()&fs.ModeSymlink != 0 {
		target, err := files.ReadLink(p)
		return fmt.Sprintf("link:%x", sha256.Sum256([]byte(target))), err
	} else if info != nil && !info.Mode().IsRegular() {
		return info.Mode().Type().String(), nil
	}
	file, err := files.Open(p)
	if err != nil {
		return "", err
	}
	defer file.Close()
	return digest(file.SectionReader)
}

// digest takes samples of a large file, which may be a terabyte of holes.
func digest(content *io.SectionReader) (string, error) {
	h, size := sha256.New(), content.Size()
	if size <= maxHashedBytes {
		_, err := io.Copy(h, io.NewSectionReader(content, 0, size))
		return fmt.Sprintf("sha256:%x", h.Sum(nil)), err
	}
	const samples, length = 256, 16 << 10
	for i := range int64(samples + 1) {
		if _, err := io.Copy(h, io.NewSectionReader(content, (size-length)/samples*i, length+samples)); err != nil {
			return "", err
		}
	}
	return fmt.Sprintf("samples:%d:%x", size, h.Sum(nil)), nil
}

// newContent is contentOf for what a change wrote.
func (s *survey) newContent(c *change) (string, error) {
	if c.Hash != "" && c.Size <= maxHashedBytes {
		return c.Hash, nil
	}
	return contentOf(s.after, c.to)
}
