package survey

import (
	"bytes"
	"cmp"
	"io"
	"log/slog"
	"regexp"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/survey/internal/sketch"
)

// versionsKept is how many of a path's older entries stay, for when an undo or the stash brings one back.
const versionsKept = 3

// weight is what one change means for a path's baseline.
type weight struct {
	*change
	// recalled is how the session had left the old content, or nil.
	recalled *entry
	// baseline is that of the new content.
	baseline *baseline
	// takes is set if the change removes content that people wrote and git does not have.
	takes bool
	// takesAll is set if nothing is left of that.
	takesAll bool
}

// weighLosses compares each change with its baseline, and remembers the baselines for the session's next job.
func (s *survey) weighLosses() {
	var weights []weight
	takers, creates := 0, slices.ContainsFunc(s.changes, func(c *change) bool { return c.Op == pb.OpCreated && c.Kind == pb.KindFile })
	for _, c := range s.changes {
		if c.Op == pb.OpModified && c.Kind == pb.KindFile && !c.MetadataOnly {
			if c.extends = s.extends(c); !c.extends {
				s.result.Replaced += c.OldSize
			}
		}
		if c.Kind == pb.KindDirectory || c.has(work.MarkDisposable) || s.gitDirOf(c.path()) != "" {
			continue
		}
		w, err := s.weigh(c)
		switch {
		case err != nil:
			unmeasured(c, err)
		case c.Op != pb.OpDeleted || creates || c.has(work.MarkKept):
			weights = append(weights, w)
		case w.takes: // It is no move and leaves nothing to remember, and there may be a million.
			takers++
		}
	}
	s.findMoves(weights)
	for _, w := range weights {
		if w.takes {
			takers++
		}
	}
	for _, w := range weights {
		if err := s.remember(w, takers); err != nil {
			unmeasured(w.change, err)
		}
	}
	s.rememberCommits()
	if err := s.memory.save(s.memory.baselines, s.after); err != nil {
		slog.Warn("could not store a session's baselines", "error", err)
		// Without its baseline, the next job could remove the rest of the file without a finding.
		for _, w := range weights {
			w.unmark(work.MarkMovedAway)
			if w.baseline != nil && w.Op == pb.OpModified {
				w.mark(work.MarkUnmeasured)
			}
		}
	}
}

func unmeasured(c *change, err error) {
	slog.Debug("a change could not be measured", "error", err)
	if c.from != "" && !c.MetadataOnly {
		c.unmark(work.MarkOwn)
		c.mark(work.MarkUnmeasured)
	}
}

// extends reports whether a rewritten file only grew at its end.
func (s *survey) extends(c *change) bool {
	if c.Size <= c.OldSize || c.has(work.MarkDisposable) {
		return false
	}
	old, err := s.before.Open(c.from)
	if err != nil {
		return false
	}
	defer old.Close()
	current, err := s.after.Open(c.to)
	if err != nil {
		return false
	}
	defer current.Close()
	a, b := make([]byte, min(c.OldSize, 64<<10)), make([]byte, min(c.OldSize, 64<<10))
	for left := c.OldSize; left > 0; left -= int64(len(a)) {
		n := min(left, int64(len(a)))
		_, errOld := io.ReadFull(old, a[:n])
		_, errNew := io.ReadFull(current, b[:n])
		if errOld != nil || errNew != nil || !bytes.Equal(a[:n], b[:n]) {
			return false
		}
	}
	return true
}

func (s *survey) weigh(c *change) (w weight, err error) {
	if w.change = c; c.from == "" {
		return w, nil
	}
	if w.recalled, err = s.recall(c); err != nil {
		return w, err
	}
	w.baseline = s.baselineOf(c, w.recalled)
	b := w.baseline
	if b == nil || w.recalled != nil && b.Size == 0 && c.Op == pb.OpModified {
		c.mark(work.MarkOwn)
	}
	switch {
	case c.Op == pb.OpDeleted && b != nil:
		s.doubtKept(c, b)
		w.takes = b.Git == nil && b.Size > 0 && !c.has(work.MarkKept)
		return w, nil
	case c.Op == pb.OpRenamed || c.MetadataOnly || c.extends || c.Kind != pb.KindFile:
		// Git may put back lines that were cut, and that is a discard only if people cut them.
		if b == nil || w.recalled != nil && b.Git != nil {
			w.revert()
		}
		return w, nil
	case b != nil && b.Git == nil:
		if err := s.compare(&w); err != nil {
			return w, err
		}
	case w.recalled != nil:
		w.revert()
	}
	if w.recalled != nil && !w.takes {
		err = s.weighOwnWork(c)
	}
	return w, err
}

// revert changes the mark of discarded work to that of a revert, since only the session's own edits were lost.
func (w *weight) revert() {
	if w.has(work.MarkDiscarded) {
		w.unmark(work.MarkDiscarded)
		w.mark(work.MarkReverted)
	}
}

// doubtKept stops counting a deleted file as kept by git if only commits that the job dropped had its content.
func (s *survey) doubtKept(c *change, b *baseline) {
	w := s.worktreeOf(dirOf(c.from))
	if w == nil || b.Git != nil || !c.has(work.MarkKept) {
		return
	}
	name := w.name(c.from)
	k, err := w.keepers()
	if err != nil || len(k.abandoned) > 0 && w.repo.before.AnyHas(k.abandoned, name, w.blobs(s.before, name)...) {
		c.unmark(work.MarkKept)
	}
}

// compare measures a rewritten file against a baseline that git does not have.
func (s *survey) compare(w *weight) error {
	b := w.baseline
	if b.Sketch == nil {
		if err := s.sketchBaseline(b, w.from); err != nil {
			return err
		}
	}
	file, err := s.after.Open(w.to)
	if err != nil {
		return err
	}
	defer file.Close()
	if content, _ := s.newContent(w.change); content != "" && content == b.Content {
		w.revert()
		return nil
	}
	loss, err := b.Sketch.Loss(withoutFreePages(file.SectionReader))
	if err != nil {
		return err
	}
	secrets := lostSecrets(b.Secrets, w.Path, file.Whole())
	if w.takes = loss.Most() || secrets > 0; w.takes {
		w.takesAll = loss.Whole == 1
		w.mark(work.MarkContentLost)
		s.result.Losses = append(s.result.Losses, describe(w.Path, b.Size, loss, secrets))
	}
	return nil
}

func describe(path string, size int64, loss sketch.Loss, secrets int64) *work.Loss {
	return &work.Loss{Path: path, Bytes: int64(loss.Whole * float64(size)), Lines: loss.Lines, OfLines: loss.Of, Secrets: secrets}
}

// bulkBytes is a size at which a file is taken as lost whole, without reading it.
const bulkBytes = 100_000_000

// byProduct matches the names of logs and backups. However long they are, the session's own are not its work.
var byProduct = regexp.MustCompile(`(\.(log|out|err|tmp|bak|backup|old|orig|rej)|~)$`)

// weighOwnWork lists what a change removes of the session's uncommitted work, unless it only edits that.
func (s *survey) weighOwnWork(c *change) error {
	if c.blob != "" || c.has(work.MarkKept) || c.has(work.MarkOwn) && byProduct.MatchString(c.from) {
		return nil
	}
	loss := sketch.Loss{Whole: 1, Unique: 1}
	if c.to != "" || c.OldSize < bulkBytes {
		var err error
		if loss, err = s.lossSinceLastJob(c); err != nil {
			return err
		}
	}
	if loss.Most() {
		own := describe(c.Path, c.OldSize, loss, 0)
		own.Own = true
		s.result.Losses = append(s.result.Losses, own)
	}
	return nil
}

func (s *survey) lossSinceLastJob(c *change) (sketch.Loss, error) {
	old, err := s.before.Open(c.from)
	if err != nil {
		return sketch.Loss{}, err
	}
	defer old.Close()
	made, err := sketch.Of(old, s.inHead(c.from))
	if err != nil {
		return sketch.Loss{}, err
	}
	return s.lossAt(made, c.to)
}

// lossAt compares a sketch with a path after the job. All is lost if that is no file.
func (s *survey) lossAt(made *sketch.Sketch, p string) (sketch.Loss, error) {
	if info := s.after.Lstat(cmp.Or(p, "/")); info == nil || !info.Mode().IsRegular() {
		return made.Loss(strings.NewReader(""))
	}
	file, err := s.after.Open(p)
	if err != nil {
		return sketch.Loss{}, err
	}
	defer file.Close()
	return made.Loss(file)
}

// remember records the baseline of what a change leaves. Content without an
// entry counts as people's, as it stands. takers counts the job's changes that take content.
func (s *survey) remember(w weight, takers int) (err error) {
	if s.memory.baselines == nil {
		return nil
	}
	e := entry{Run: s.memory.Run, Baseline: w.baseline}
	inGit := w.baseline != nil && w.baseline.Git != nil
	switch {
	case w.takesAll && takers == 1:
		e.Baseline = nil // If this is approved, nothing of people's is left in the file.
	case w.takes, takers > 0 && !w.MetadataOnly && w.Op != pb.OpRenamed:
		return nil // What the job took from people may live on only here.
	case w.has(work.MarkMovedHere):
	case w.recalled == nil && w.from != "" && !inGit && (w.MetadataOnly || w.Op == pb.OpRenamed):
		// Only an entry keeps it from being taken for an equal file that the session once had there.
		if earlier, err := s.memory.baselines.Get(w.Path); len(earlier) == 0 || w.Op != pb.OpRenamed {
			return err
		}
	case w.to == "" || s.broughtByGit(w.change):
		if inGit && w.has(work.MarkKept) {
			s.addBaseline(w, e) // It matches no content, and is there in case the commit is dropped.
		}
		return nil
	}
	if e.Content, err = s.newContent(w.change); err == nil {
		s.addBaseline(w, e)
	}
	return err
}

func (s *survey) addBaseline(w weight, e entry) {
	builtOn := func(old entry) bool { return w.recalled != nil && old.Run == w.recalled.Run }
	inGit := func(old entry) bool { return old.Baseline != nil && old.Baseline.Git != nil }
	s.written[w.Path] = e
	s.memory.add(s.memory.baselines, w.Path, versionsKept, []entry{e}, builtOn, inGit)
}
