package survey

import (
	"cmp"
	"slices"

	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/internal/work"
)

// weighDroppedCommits finds baselines that were overwritten while a commit had
// them, if the job drops that commit by amending, rebasing or resetting.
func (s *survey) weighDroppedCommits(w *worktree) error {
	if s.memory.baselines == nil || !w.repo.worked {
		return nil
	}
	k, err := w.keepers()
	if err != nil || len(k.abandoned) == 0 {
		return err
	}
	all, err := s.memory.baselines.All()
	if err != nil {
		return err
	}
	// A renamed file has entries under each of its names. It is lost only if none of them has it.
	lost, survives := map[committed]*work.Loss{}, map[committed]bool{}
	for path, entries := range all {
		for _, e := range entries {
			if e.Baseline == nil || e.Baseline.Git == nil || survives[*e.Baseline.Git] {
				continue
			}
			loss, err := s.droppedLoss(w, k, path, e)
			if err != nil {
				return err
			}
			if loss != nil {
				lost[*e.Baseline.Git] = loss
			} else if s.memory.standing[e.Run] {
				survives[*e.Baseline.Git] = true
			}
		}
	}
	first := len(s.result.Losses)
	for where, loss := range lost {
		if !survives[where] {
			s.result.Losses = append(s.result.Losses, loss)
		}
	}
	slices.SortFunc(s.result.Losses[first:], func(a, b *work.Loss) int { return cmp.Compare(a.Path, b.Path) })
	return nil
}

// droppedLoss is nil unless the entry's baseline goes with the abandoned commits, and the file lacks most of it.
func (s *survey) droppedLoss(w *worktree, k *keepers, path string, e entry) (*work.Loss, error) {
	b := e.Baseline
	holder, name, blob := s.locate(b.Git)
	if holder != w || !w.repo.before.AnyHas(k.abandoned, name, blob) || w.inHistory(name, blob) || !s.memory.stands(e) {
		return nil, nil
	}
	made := b.Sketch
	if made == nil {
		safe, _ := w.repo.before.At(k.base, name)
		if made = w.sketchBlob(blob, safe); made == nil {
			return &work.Loss{Path: path, Bytes: b.Size}, nil
		}
	}
	loss, err := s.lossAt(made, text.RawPath(path))
	if err != nil || !loss.Most() {
		return nil, err
	}
	return describe(path, b.Size, loss, 0), nil
}
