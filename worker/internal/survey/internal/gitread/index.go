package gitread

import (
	"errors"
	"fmt"

	"github.com/airlock/airlock/internal/gitindex"
)

type (
	// Index is git's staging area, and Entry one of its paths.
	Index = gitindex.Index
	Entry = gitindex.Entry
	// ID is an object's hash, in raw bytes.
	ID = gitindex.ID
)

const modeGitlink, modeTree = gitindex.ModeGitlink, gitindex.ModeTree

var errDamaged = errors.New("it is damaged")

// Index reads the index of one of the repository's git directories, once. A missing one is empty.
func (r *Repository) Index(gitDir string) (Index, error) {
	if index, ok := r.indexes[gitDir]; ok {
		return index, nil
	}
	data, err := r.files.ReadOptional(gitDir+"/index", gitindex.MaxBytes)
	if err != nil || data == nil {
		return nil, err
	}
	index, err := gitindex.Parse(data, r.idSize)
	if err != nil {
		return nil, fmt.Errorf("reading %s/index: %w", gitDir, err)
	}
	r.indexes[gitDir] = index
	return index, nil
}
