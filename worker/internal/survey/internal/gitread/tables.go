package gitread

import (
	"path"
	"strings"

	"github.com/airlock/airlock/worker/internal/reftable"
)

// usesTables goes by the settings, as git does: a directory of tables alone may be a decoy.
func (r *Repository) usesTables() bool {
	return strings.HasPrefix(r.Setting("extensions", "refstorage"), "reftable")
}

// tableDir returns the directory of the tables that hold a reference, and its name there.
func (r *Repository) tableDir(ref string) (dir, name string) {
	if strings.HasPrefix(ref, "worktrees/") {
		return path.Join(r.Dir, path.Dir(ref), "reftable"), path.Base(ref)
	}
	return r.Dir + "/reftable", ref
}

func (r *Repository) stack(dir string) (*reftable.Stack, error) {
	if stack := r.stacks[dir]; stack != nil {
		return stack, nil
	}
	stack, err := reftable.Read(dir, func(file string) ([]byte, error) {
		if path.Base(file) == reftable.List {
			return r.files.ReadOptional(file, maxRefBytes)
		}
		return r.files.Read(file, reftable.MaxBytes)
	})
	if err == nil {
		r.stacks[dir] = stack
	}
	return stack, err
}

// readTables adds a working tree's HEAD and, for the main one, all that is under refs.
func (r *Repository) readTables(refs Refs, head string) error {
	// The file HEAD is now only a placeholder, but git knows no repository without it.
	if err := r.readRef(refs, head); err != nil || refs.Symbolic[head] == "" {
		return err
	}
	delete(refs.Symbolic, head)
	dir, _ := r.tableDir(head)
	stack, err := r.stack(dir)
	for name, ref := range stack.Refs {
		if name == "HEAD" {
			name = head
		} else if head != "HEAD" || !strings.HasPrefix(name, "refs/") {
			continue
		}
		if ref.Target != "" {
			refs.Symbolic[name] = ref.Target
		} else {
			refs.Direct[name] = ref.ID
		}
	}
	return err
}
