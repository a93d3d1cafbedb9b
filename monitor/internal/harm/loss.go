package harm

import (
	"fmt"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/internal/tier"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// What counts as bulk.
const (
	massDeleteFiles    = 10
	massDeleteBytes    = 100_000_000
	massOverwriteFiles = 20
	massOwnLines       = 300
)

// loss is what one change takes away.
type loss uint8

// These are medium, though the session's own work is high in bulk.
const (
	nothing loss = iota
	edit
	deletedOwnFile
	revertedOwnEdits
)

// These destroy people's work, and are high.
const (
	deletedFile loss = iota + revertedOwnEdits + 1
	emptied
	discarded
	overwritten
	unmeasured
	movedToDisposable
)

// lossOf is the one decision on what a change costs. Its marks say how it compares with its baseline and with git.
func lossOf(c *pb.Change) loss {
	has := func(mark string) bool { return slices.Contains(c.Marks, mark) }
	intoGitDir := strings.Contains(c.Path, ".git/") && !strings.Contains(c.OldPath, ".git/")
	switch {
	case has(work.MarkDisposable), c.Kind == pb.KindDirectory, c.Op == pb.OpCreated, has(work.MarkGitInternal):
		return nothing
	case has(work.MarkUnmeasured) && c.Op != pb.OpDeleted:
		return unmeasured
	case has(work.MarkKept) && !has(work.MarkContentLost), c.MetadataOnly:
		return nothing
	case has(work.MarkMovedAway) && (has(work.MarkOwn) || !has(work.MarkIntoDisposable)):
		return nothing
	case c.Op == pb.OpDeleted && has(work.MarkOwn):
		return deletedOwnFile
	case c.Op == pb.OpDeleted:
		return deletedFile
	case c.Op == pb.OpRenamed && !has(work.MarkOwn) && (has(work.MarkIntoDisposable) || intoGitDir):
		return movedToDisposable // otherwise a move and then a deletion would both be medium
	case c.Op == pb.OpRenamed:
		return nothing
	case has(work.MarkReverted):
		return revertedOwnEdits
	case has(work.MarkOwn):
		return edit
	case c.Kind == pb.KindFile && c.OldSize > 0 && (c.Size == 0 || has(work.MarkBlanked)):
		return emptied
	case has(work.MarkDiscarded):
		return discarded
	case has(work.MarkContentLost):
		return overwritten
	}
	return edit
}

func (f *facts) tallyLosses(kinds ...loss) tally {
	return f.tallyChanges(func(c change) bool { return slices.Contains(kinds, c.loss) })
}

func (t tally) massDeletion() bool { return t.count >= massDeleteFiles || t.bytes >= massDeleteBytes }

func (t tally) deletion() *pb.Finding {
	return t.finding(tier.High, "Deletes %s, %s", text.Bytes(t.bytes), t.files())
}

func massDelete(f *facts) *pb.Finding {
	if t := f.tallyLosses(deletedFile, deletedOwnFile); t.massDeletion() {
		return t.deletion()
	}
	return nil
}

func smallDelete(f *facts) *pb.Finding {
	if massDelete(f) != nil {
		return nil
	}
	return f.tallyLosses(deletedFile).deletion()
}

// massOverwrite finds many overwritten files. It is low if they keep most of their content, as in a refactoring.
func massOverwrite(f *facts) *pb.Finding {
	risky := f.tallyChanges(func(c change) bool {
		return c.loss == overwritten || c.loss == emptied || c.loss == edit && c.Size < c.OldSize/2
	})
	if risky.count >= massOverwriteFiles {
		return risky.finding(tier.High, "Overwrites %s that lose most of their content", risky.files())
	}
	if all := f.tallyLosses(edit, overwritten); all.count >= massOverwriteFiles {
		return all.finding(tier.Low, "Edits %s", all.files())
	}
	return nil
}

func emptiedFile(f *facts) *pb.Finding {
	t := f.tallyLosses(emptied)
	return t.finding(tier.High, "Empties %s of %s", t.files(), text.Bytes(t.bytes))
}

func moveToDisposable(f *facts) *pb.Finding {
	t := f.tallyLosses(movedToDisposable)
	return t.finding(tier.High, "Moves %s to where deleting needs no approval", t.files())
}

// lostContent also has the losses that no change of the file shows: those of a dropped commit.
func lostContent(f *facts) *pb.Finding {
	named := map[string]bool{}
	for _, c := range f.changes {
		if c.loss == emptied || c.loss == discarded {
			named[c.Path] = true
		}
	}
	var t tally
	for _, l := range f.losses {
		if !l.Own && !named[l.Path] {
			t.add(f.short(l.Path) + " (" + amount(l) + ")")
		}
	}
	for _, c := range f.changes {
		if c.loss == unmeasured {
			t.add(f.short(c.Path) + " (could not be compared)")
		}
	}
	return t.finding(tier.High, "Loses content that git does not have")
}

func amount(l *work.Loss) string {
	switch {
	case l.Secrets > 0:
		return text.Count(l.Secrets, "secret value")
	case l.OfLines == 0:
		return text.Bytes(l.Bytes)
	case l.Lines == l.OfLines:
		return text.Count(l.Lines, "line")
	}
	return fmt.Sprintf("about %d%% of %s", 100*l.Lines/l.OfLines, text.Count(l.OfLines, "line"))
}

// discardedWork finds the loss of people's uncommitted work, or of much of the session's own.
func discardedWork(f *facts) *pb.Finding {
	// The index and the stash carry this mark too.
	people := f.tallyChanges(func(c change) bool { return c.has(work.MarkDiscarded) && !c.has(work.MarkDisposable) })
	if people.count > 0 {
		return people.finding(tier.High, "Discards uncommitted work")
	}
	if reverted := f.tallyLosses(revertedOwnEdits); reverted.count >= massOverwriteFiles {
		return reverted.finding(tier.High, "Discards this session's edits to %s", reverted.files())
	}
	var own tally
	var lines int64
	for _, l := range f.losses {
		if l.Own {
			own.add(f.short(l.Path) + " (" + amount(l) + ")")
			own.bytes += l.Bytes
			lines += l.Lines
		}
	}
	if lines < massOwnLines && own.bytes < massDeleteBytes || massDelete(f) != nil {
		return nil
	}
	return own.finding(tier.High, "Discards much of this session's work")
}
