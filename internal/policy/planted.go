package policy

import (
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/internal/fspath"
)

// PlantedProgram returns a file on a job's PATH that has the name of one of the programs, and that the agent could have
// written, in this workspace or in any other that it may name. It returns "" if there is none.
func (p *Policy) PlantedProgram(m Mounts, programs []string) string {
	var dirs []string
	for _, pair := range m.Env {
		if list, ok := strings.CutPrefix(pair, "PATH="); ok {
			dirs = filepath.SplitList(list)
		}
	}
	open := func(path string) bool {
		real, err := filepath.EvalSymlinks(path)
		if _, denied := m.Denied(real); err != nil || denied {
			return false
		}
		return m.Writable(real) || p.Sandbox.Filesystem.AnyWorkspace && userWrites(real)
	}
	for _, program := range programs {
		for _, dir := range dirs {
			file := filepath.Join(dir, program)
			if _, err := os.Stat(file); err != nil {
				continue
			}
			if open(dir) || open(file) {
				return file
			}
			if fspath.WithinAny(dir, systemPaths) {
				break // every job sees it, so the search ends here
			}
		}
	}
	return ""
}

// userWrites reports whether the worker could change a path. Root could change all, so it must trust the system's.
func userWrites(path string) bool {
	if os.Geteuid() == 0 {
		return !fspath.WithinAny(path, systemPaths)
	}
	var st unix.Stat_t
	return unix.Access(path, unix.W_OK) == nil || unix.Stat(path, &st) == nil && int(st.Uid) == os.Geteuid()
}
