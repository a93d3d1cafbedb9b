//go:build linux

package promote

import (
	"path"
	"slices"

	"github.com/airlock/airlock/worker/internal/changeset"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
)

// objectsInUse returns the object directories that an applied set added to, in the repositories whose references have
// moved since. A later commit, branch or tag may need the set's objects, so an undo leaves them for `git gc`.
func objectsInUse(set *changeset.Set, receipt *journal) (paths, error) {
	found := paths{}
	for _, part := range set.Parts() {
		for _, rec := range part.Records {
			if path.Base(rec.Path) != "objects" || rec.Old.Kind != tree.Dir || rec.New.Kind != tree.Dir {
				continue
			}
			host, err := tree.Open(part.Real)
			if err != nil {
				return nil, err
			}
			gitDir := tree.Parent(rec.Path)
			if head, _ := host.Lstat(tree.Join(gitDir, "HEAD")); head.Kind == tree.File &&
				anyNewer(host, receipt.PreparedAt, gitDir, "HEAD", "refs", "packed-refs", "reftable", "worktrees") {
				found[part.Abs(rec.Path)] = true
			}
			host.Close()
		}
	}
	return found, nil
}

// anyNewer reports whether a file at or below one of the names in dir was written after t, or cannot be looked at.
func anyNewer(host *tree.Tree, t int64, dir string, names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		found, err := host.Find(tree.Join(dir, name), func(_ string, n tree.Node) bool { return n.Kind == tree.File && n.MTime > t })
		return found != "" || err != nil
	})
}
