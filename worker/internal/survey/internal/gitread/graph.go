package gitread

import (
	"bytes"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"strings"
)

const (
	maxCachedEntries = 500_000
	maxTreeDepth     = 256
	maxVisited       = 2 << 20
)

var errTooMany = errors.New("the history has too many objects to walk")

// TreeEntry is one name of a tree.
type TreeEntry struct {
	ID   ID
	Mode uint32
}

// Links returns what a commit or tag points to: a commit's tree and parents,
// or a tag's object as its only parent. Other objects have neither.
func (r *Repository) Links(id ID) (tree ID, parents []ID, err error) {
	kind, data, err := r.Read(id)
	if err != nil || kind != Commit && kind != Tag {
		return "", nil, err
	}
	for line := range bytes.Lines(data) {
		switch field, value, _ := strings.Cut(strings.TrimSuffix(string(line), "\n"), " "); field {
		case "tree":
			tree = r.ParseID(value)
		case "parent", "object":
			parents = append(parents, r.ParseID(value))
		default:
			return tree, parents, nil
		}
	}
	return tree, parents, nil
}

// entries reads a tree, or the tree of a commit. The empty ID is an empty tree.
func (r *Repository) entries(id ID) (map[string]TreeEntry, error) {
	if entries, ok := r.trees[id]; ok || id == "" {
		return entries, nil
	}
	kind, data, err := r.Read(id)
	if err == nil && kind == Commit {
		first, _, _ := bytes.Cut(data, []byte("\n"))
		kind, data, err = r.Read(r.ParseID(strings.TrimPrefix(string(first), "tree ")))
	}
	if err != nil {
		return nil, err
	}
	if kind != Tree {
		return nil, errDamaged
	}
	entries := map[string]TreeEntry{}
	for rest := string(data); rest != ""; rest = rest[r.idSize:] {
		var header string
		header, rest, _ = strings.Cut(rest, "\x00")
		digits, name, _ := strings.Cut(header, " ")
		mode, err := strconv.ParseUint(digits, 8, 32)
		if err != nil || len(rest) < r.idSize || len(entries) > maxCachedEntries {
			return nil, errDamaged
		}
		entries[name] = TreeEntry{ID(rest[:r.idSize]), uint32(mode)}
	}
	if r.treeSize += len(entries) + len(data)/32 + 1; r.trees == nil || r.treeSize > maxCachedEntries {
		r.trees, r.treeSize = map[ID]map[string]TreeEntry{}, 0
	}
	r.trees[id] = entries
	return entries, nil
}

// At returns what a commit has at a path: the empty ID for nothing.
func (r *Repository) At(commit ID, name string) (ID, error) {
	entry := TreeEntry{commit, modeTree}
	for part := range strings.SplitSeq(name, "/") {
		if entry.Mode != modeTree {
			return "", nil
		}
		entries, err := r.entries(entry.ID)
		if err != nil {
			return "", err
		}
		entry = entries[part]
	}
	return entry.ID, nil
}

// AnyHas reports whether one of the commits has one of the blobs at a path. A commit that cannot be read has none.
func (r *Repository) AnyHas(commits []ID, name string, blobs ...ID) bool {
	return slices.ContainsFunc(commits, func(commit ID) bool {
		blob, _ := r.At(commit, name)
		return slices.Contains(blobs, blob)
	})
}

// Diff calls visit for each blob of commit that base lacks at the same path,
// with base's blob there, if any.
func (r *Repository) Diff(base, commit ID, visit func(name string, old, blob ID)) error {
	return r.diff(base, commit, "", 0, visit)
}

func (r *Repository) diff(base, tree ID, prefix string, depth int, visit func(string, ID, ID)) error {
	if depth > maxTreeDepth {
		return errDamaged
	}
	olds, errOld := r.entries(base)
	news, errNew := r.entries(tree)
	if err := errors.Join(errOld, errNew); err != nil {
		return err
	}
	for name, entry := range news {
		old := olds[name]
		if (old.Mode == modeTree) != (entry.Mode == modeTree) || old.Mode == modeGitlink {
			old.ID = ""
		}
		switch {
		case r.files.Late():
			return ErrTime
		case old.ID == entry.ID || entry.Mode == modeGitlink:
		case entry.Mode != modeTree:
			visit(prefix+name, old.ID, entry.ID)
		default:
			if err := r.diff(old.ID, entry.ID, prefix+name+"/", depth+1, visit); err != nil {
				return err
			}
		}
	}
	return nil
}

// Unreached returns those of wanted that no tip's history holds. It walks
// breadth first and stops once all are found, so a recent commit costs little.
// With contents it also looks for trees and blobs. A missing object ends its
// line of history, as it does in a shallow clone.
func (r *Repository) Unreached(tips []ID, wanted map[ID]bool, contents bool) (map[ID]bool, error) {
	left, seen := maps.Clone(wanted), map[ID]bool{"": true}
	var commits, trees []ID
	see := func(id ID, queue *[]ID) {
		delete(left, id)
		if !seen[id] && queue != nil {
			seen[id], *queue = true, append(*queue, id)
		}
	}
	for _, tip := range tips {
		see(tip, &commits)
	}
	for len(left) > 0 && len(commits)+len(trees) > 0 {
		var err error
		if last := len(trees) - 1; last >= 0 {
			var entries map[string]TreeEntry
			entries, err = r.entries(trees[last])
			trees = trees[:last]
			for _, entry := range entries {
				if entry.Mode == modeTree {
					see(entry.ID, &trees)
				} else {
					see(entry.ID, nil)
				}
			}
		} else {
			var tree ID
			var parents []ID
			tree, parents, err = r.Links(commits[0])
			commits = commits[1:]
			for _, parent := range parents {
				see(parent, &commits)
			}
			if contents {
				see(tree, &trees)
			}
		}
		switch {
		case err != nil && !errors.Is(err, fs.ErrNotExist):
			return nil, err
		case r.files.Late():
			return nil, ErrTime
		case len(seen) > maxVisited:
			return nil, errTooMany
		}
	}
	return left, nil
}
