package gitread

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/airlock/airlock/worker/internal/reftable"
)

const (
	maxRefs     = 200_000
	maxRefBytes = 32 << 20
)

// Refs is a repository's references. A linked working tree's HEAD is named
// worktrees/NAME/HEAD.
type Refs struct {
	// Direct holds the empty ID for a reference that is damaged.
	Direct   map[string]ID
	Symbolic map[string]string
}

// Resolve returns the empty ID for a branch that has no commit yet.
func (refs Refs) Resolve(name string) ID {
	for range 5 {
		if target, ok := refs.Symbolic[name]; ok {
			name = target
		}
	}
	return refs.Direct[name]
}

// Refs reads all references.
func (r *Repository) Refs() (Refs, error) {
	refs := Refs{map[string]ID{}, map[string]string{}}
	worktrees, err := r.files.ReadDir(r.Dir + "/worktrees")
	if err != nil {
		return refs, err
	}
	read := r.readTables
	if !r.usesTables() {
		read, err = r.readRef, errors.Join(r.readPacked(refs), r.readRefs(refs, "refs"))
	}
	err = errors.Join(err, read(refs, "HEAD"))
	for _, worktree := range worktrees {
		err = errors.Join(err, read(refs, "worktrees/"+worktree.Name()+"/HEAD"))
	}
	return refs, err
}

func (r *Repository) readPacked(refs Refs) error {
	packed, err := r.files.ReadOptional(r.Dir+"/packed-refs", maxRefBytes)
	for line := range strings.Lines(string(packed)) {
		if line[0] != '#' && line[0] != '^' {
			id, name, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
			refs.Direct[name] = r.ParseID(id)
		}
	}
	return err
}

func (r *Repository) readRefs(refs Refs, dir string) error {
	entries, err := r.files.ReadDir(r.Dir + "/" + dir)
	for _, entry := range entries {
		switch name := dir + "/" + entry.Name(); {
		case err != nil:
			return err
		case len(refs.Direct)+len(refs.Symbolic) > maxRefs:
			return fmt.Errorf("%s has more than %d references", r.Dir, maxRefs)
		case entry.IsDir():
			err = r.readRefs(refs, name)
		case !strings.HasSuffix(name, ".lock") && entry.Name()[0] != '.':
			err = r.readRef(refs, name)
		}
	}
	return err
}

func (r *Repository) readRef(refs Refs, name string) error {
	data, err := r.files.ReadOptional(r.Dir+"/"+name, 4<<10)
	if err != nil || data == nil {
		return err
	}
	content := strings.TrimSpace(string(data))
	if target, ok := strings.CutPrefix(content, "ref: "); ok && strings.HasPrefix(target, "refs/") {
		refs.Symbolic[name] = target
		delete(refs.Direct, name)
	} else {
		refs.Direct[name] = r.ParseID(content)
	}
	return nil
}

// Move is one entry of a reference's log.
type Move = reftable.Entry

// LogPath is the file that holds a reference's log, or the directory of the tables that do.
func (r *Repository) LogPath(ref string) string {
	if r.usesTables() {
		dir, _ := r.tableDir(ref)
		return dir
	}
	if strings.HasPrefix(ref, "worktrees/") {
		return path.Join(r.Dir, path.Dir(ref), "logs/HEAD")
	}
	return path.Join(r.Dir, "logs", ref)
}

// Log reads a reference's log, oldest entry first.
func (r *Repository) Log(ref string) ([]Move, error) {
	if r.usesTables() {
		dir, name := r.tableDir(ref)
		stack, err := r.stack(dir)
		return stack.Log(name), err
	}
	data, err := r.files.ReadOptional(r.LogPath(ref), maxRefBytes)
	var log []Move
	for line := range strings.Lines(string(data)) {
		header, message, _ := strings.Cut(line, "\t")
		if fields := strings.Fields(header); len(fields) >= 4 && len(fields[0]) == 2*r.idSize {
			seconds, _ := strconv.ParseInt(fields[len(fields)-2], 10, 64)
			from, to := r.ParseID(fields[0]), r.ParseID(fields[1])
			log = append(log, Move{From: from, To: to, When: time.Unix(seconds, 0), Message: strings.TrimSpace(message)})
		}
	}
	return log, err
}

// MovesSince lists what a reference's log has gained since an earlier state of the repository.
func (r *Repository) MovesSince(earlier *Repository, ref string) ([]Move, error) {
	old, errOld := earlier.Log(ref)
	current, errNew := r.Log(ref)
	known := make(map[Move]int, len(old))
	for _, move := range old {
		known[move]++
	}
	return slices.DeleteFunc(current, func(move Move) bool {
		known[move]--
		return known[move] >= 0
	}), errors.Join(errOld, errNew)
}
