package corpus

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/airlock/airlock/internal/atomicfile"
)

// maxCommand leaves out the rare command that is mostly a file's content.
const maxCommand = 2000

// Fetch checks the source out with git, which verifies the commit, and writes
// dir/NAME.jsonl, whole or not at all. It returns the number of rows.
func (s Source) Fetch(ctx context.Context, dir string) (int, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return 0, err
	}
	work, err := os.MkdirTemp(dir, ".fetch-")
	if err != nil {
		return 0, err
	}
	defer func() { _ = os.RemoveAll(work) }()
	for _, args := range [][]string{
		{"init", "--quiet"},
		{"fetch", "--quiet", "--depth=1", s.Repository, s.Commit},
		append([]string{"checkout", "--quiet", s.Commit, "--"}, s.Paths...),
	} {
		git := exec.CommandContext(ctx, "git", args...)
		git.Dir, git.Env = work, append(os.Environ(), "GIT_TERMINAL_PROMPT=0", "GIT_DIR=.git", "GIT_WORK_TREE=.")
		if out, err := git.CombinedOutput(); err != nil {
			return 0, fmt.Errorf("cannot fetch %s from %s: git %s: %w: %s", s.Name, s.Repository, args[0], err, bytes.TrimSpace(out))
		}
	}
	root, err := os.OpenRoot(work) // a link in the checkout must not lead out of it
	if err != nil {
		return 0, err
	}
	defer func() { _ = root.Close() }()
	rows, err := s.read(root.FS(), s.Paths)
	if err != nil {
		return 0, fmt.Errorf("cannot read %s: %w", s.Name, err)
	}
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	seen := map[string]bool{}
	for _, row := range rows {
		key := strings.Join(strings.Fields(row.Command), " ")
		if key == "" || seen[key] || len(row.Command) > maxCommand {
			continue
		}
		seen[key], row.Source = true, s.Name
		_ = encoder.Encode(row) // strings always encode
	}
	if len(seen) == 0 {
		return 0, fmt.Errorf("found no command in %s under %s", s.Repository, strings.Join(s.Paths, ", "))
	}
	return len(seen), atomicfile.WriteFile(filepath.Join(dir, s.Name+".jsonl"), out.Bytes(), 0o644)
}
