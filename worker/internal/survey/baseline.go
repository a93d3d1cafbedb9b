package survey

import (
	"bytes"
	"encoding/hex"
	"io"
	"slices"

	"github.com/airlock/airlock/internal/secrets"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/worker/internal/survey/internal/gitread"
	"github.com/airlock/airlock/worker/internal/survey/internal/sketch"
)

// baseline is a file's content when someone outside the session last changed it. With neither Git nor Sketch, it is the
// first Size bytes of the file: the session has only moved it or added to it.
type baseline struct {
	Size int64 `json:"size"`
	// Git is where a commit keeps it, or a later version that had most of it.
	Git    *committed     `json:"git,omitempty"`
	Sketch *sketch.Sketch `json:"sketch,omitempty"`
	// Content and Secrets are set with the Sketch, if that was made from the file.
	Content string   `json:"content,omitempty"`
	Secrets []string `json:"secrets,omitempty"`
}

// committed is a file in a commit. Its paths are escaped, as in a Change.
type committed struct {
	Top  string `json:"top"`
	Name string `json:"name"`
	Blob string `json:"blob"`
}

func (w *worktree) committed(name string, blob gitread.ID) *committed {
	return &committed{text.Path(w.top), text.Path(name), hex.EncodeToString([]byte(blob))}
}

// locate returns a nil working tree if it is gone.
func (s *survey) locate(c *committed) (w *worktree, name string, blob gitread.ID) {
	if w = s.worktreeOf(text.RawPath(c.Top)); w == nil {
		return nil, "", ""
	}
	return w, text.RawPath(c.Name), w.repo.before.ParseID(c.Blob)
}

// recall returns the session's entry for the content that a change replaces, or nil if the session did not write it.
func (s *survey) recall(c *change) (*entry, error) {
	if s.memory.baselines == nil {
		return nil, nil
	}
	entries, err := s.memory.baselines.Get(text.Path(c.from))
	if len(entries) == 0 {
		return nil, err
	}
	content, err := contentOf(s.before, c.from)
	if err != nil {
		return nil, err
	}
	return s.memory.find(entries, content), nil
}

// baselineOf brings a recalled baseline up to date with what git has after the job. It is nil for the session's own file.
func (s *survey) baselineOf(c *change, recalled *entry) *baseline {
	b := baseline{Size: c.OldSize}
	if recalled != nil && recalled.Baseline == nil {
		return nil
	} else if recalled != nil {
		b = *recalled.Baseline
	}
	if b.Git != nil {
		if w, name, blob := s.locate(b.Git); w == nil || !w.inHistory(name, blob) {
			if b.Git = nil; b.Sketch == nil && w != nil {
				b.Sketch = w.sketchBlob(blob, "")
			}
			if b.Sketch == nil {
				b = baseline{Size: c.OldSize} // It is past reading, so all that the file has counts as people's.
			}
		}
	}
	if w := s.worktreeOf(dirOf(c.from)); b.Git == nil && c.blob != "" {
		b.Git = w.committed(w.name(c.from), c.blob)
	} else if b.Git == nil && recalled == nil && w != nil {
		b.Git = w.conflictBase(w.name(c.from))
	}
	return &b
}

// conflictBase returns HEAD's version of a file that is as a failed merge left it. Commits have all that is in it.
func (w *worktree) conflictBase(name string) *committed {
	if entry, _ := w.oldIndex.Find(name); entry.Unmerged() && w.untouchedConflict(name) {
		if blob, _ := w.repo.before.At(w.headBefore(), name); blob != "" {
			return w.committed(name, blob)
		}
	}
	return nil
}

// sketchBaseline fills in a baseline from the file at p, before the job.
func (s *survey) sketchBaseline(b *baseline, p string) error {
	file, err := s.before.Open(p)
	if err != nil {
		return err
	}
	defer file.Close()
	content := io.NewSectionReader(file, 0, b.Size)
	if b.Content, err = digest(content); err != nil {
		return err
	}
	safe := s.inHead(p)
	if secrets.SecretFile(p) {
		known := secretValues(p, bytes.NewReader(safe))
		b.Secrets = slices.DeleteFunc(secretValues(p, io.NewSectionReader(file, 0, b.Size)), func(v string) bool {
			return slices.Contains(known, v)
		})
	}
	b.Sketch, err = sketch.Of(withoutFreePages(content), safe)
	return err
}

// inHead returns what was last committed at p before the job, unless the job dropped that. It is nil for a large file.
func (s *survey) inHead(p string) []byte {
	w := s.worktreeOf(dirOf(p))
	if w == nil {
		return nil
	}
	k, err := w.keepers()
	if err != nil {
		return nil
	}
	blob, _ := w.repo.before.At(k.base, w.name(p))
	return smallBlob(w.repo.before, blob)
}

// smallBlob returns nil for a large blob, and for one that cannot be read.
func smallBlob(state *gitread.Repository, id gitread.ID) []byte {
	if kind, data, err := state.Read(id); err == nil && kind == gitread.Blob && len(data) <= maxTextBytes {
		return data
	}
	return nil
}

// sketchBlob sketches a blob against another, which may be empty. It returns nil if it cannot be read.
func (w *worktree) sketchBlob(blob, safe gitread.ID) *sketch.Sketch {
	_, data, err := w.repo.before.Read(blob)
	if err != nil {
		return nil
	}
	made, _ := sketch.Of(bytes.NewReader(data), smallBlob(w.repo.before, safe)) // reading memory cannot fail
	return made
}
