//go:build linux

package changeset_test

import (
	"strings"
	"testing"

	ot "github.com/airlock/airlock/worker/internal/changeset/overlaytest"
)

func TestNetChangesOfAChain(t *testing.T) {
	w := newWorld(t, ot.Write("b.txt", "b"), ot.Write("same", "s"))
	w.hold("1", ot.Write(".git/HEAD", "h"), ot.Write("draft", "d"), ot.Write("a.txt", "once"), ot.Write("same", "other"))
	w.hold("2", ot.Rename("draft", "final"), ot.Rename("b.txt", "c.txt"), ot.Write("a.txt", "twice"), ot.Write("same", "s"), ot.Remove("d/old"))
	names := []string{"1", "2"}
	all, total, err := w.NetChanges(names, 0, 100)
	ot.Check(t, err)
	equal(t, w.brief(all), "modified file a.txt; renamed file c.txt from b.txt; deleted file d/old; created file final; created directory .git; created file .git/HEAD")
	page, _, err := w.NetChanges(names, 2, 2)
	ot.Check(t, err)
	equal(t, total, len(all))
	equal(t, w.brief(page), w.brief(all[2:4]))
	equal(t, strings.HasPrefix(w.diff("", names...), "diff --git a/a.txt"), true)
	contested, err := w.Contested(10, names...)
	ot.Check(t, err)
	equal(t, len(contested), 0)
}

func TestContested(t *testing.T) {
	w := newWorld(t)
	for name, ops := range map[string][]ot.Op{
		"1": {ot.Write("a.txt", "first"), ot.Write("new/one", "1")},
		"2": {ot.Write("apart", "x"), ot.Write("new/two", "2")},
		"3": {ot.Write("a.txt", "the third")},
	} {
		draft, err := w.try(name, ops...)
		ot.Check(t, err)
		_, err = draft.Seal()
		ot.Check(t, err)
	}
	contested, err := w.Contested(10, "1", "2", "3")
	ot.Check(t, err)
	equal(t, strings.Join(contested, " "), w.ws+"/a.txt")
}
