package hook

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/text"
)

// Dir returns where the coding agent keeps its user's settings.
func (h Hook) Dir() (string, error) {
	chosen := os.Getenv(map[string]string{ClaudeCode: "CLAUDE_CONFIG_DIR", Codex: "CODEX_HOME", OpenCode: "XDG_CONFIG_HOME"}[h.Kind])
	switch {
	case chosen == "":
		home, err := os.UserHomeDir()
		return h.UsualDir(home), err
	case h.Kind == OpenCode:
		chosen = filepath.Join(chosen, "opencode")
	}
	return filepath.Abs(chosen)
}

// UsualDir is Dir for a user who has not chosen one.
func (h Hook) UsualDir(home string) string {
	return filepath.Join(home, map[string]string{ClaudeCode: ".claude", Codex: ".codex", OpenCode: ".config/opencode"}[h.Kind])
}

// Instructions lists the directories of skills and plugins, which the agent reads and whose scripts it runs.
func (h Hook) Instructions() []string {
	dir, err := h.Dir()
	if err != nil {
		return nil
	}
	home, _ := os.UserHomeDir()
	return []string{filepath.Join(dir, "skills"), filepath.Join(dir, "plugins", "cache"), filepath.Join(home, ".agents", "skills")}
}

// agentsOwn reports whether a path is the agent's own bookkeeping: its plans, notes and saved output. Its own permissions govern those.
func (h Hook) agentsOwn(path string, write bool) bool {
	dir, err := h.Dir()
	if err != nil {
		return false
	}
	var own []string
	switch h.Kind {
	case ClaudeCode:
		temporary := filepath.Join(cmp.Or(os.Getenv("CLAUDE_CODE_TMPDIR"), os.TempDir()), fmt.Sprint("claude-", os.Getuid()))
		own = []string{temporary, filepath.Join(dir, "plans")}
		if rest, ok := strings.CutPrefix(path, resolved(filepath.Join(dir, "projects"))+"/"); ok {
			_, rest, _ = strings.Cut(rest, "/")
			return !write || fspath.Within(rest, "memory")
		}
	case OpenCode:
		home, _ := os.UserHomeDir()
		data := filepath.Join(cmp.Or(os.Getenv("XDG_DATA_HOME"), filepath.Join(home, ".local", "share")), "opencode")
		own = []string{filepath.Join(data, "tool-output"), filepath.Join(data, "plans")}
	}
	if !write {
		own = append(own, h.Instructions()...)
	}
	return withinAny(path, own)
}

func withinAny(path string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return dir != "" && fspath.Within(path, resolved(dir)) })
}

// locate follows a path's links, and refuses what no policy opens to a tool on the host.
func (h Hook) locate(path string) (string, error) {
	target := resolved(path)
	info, err := os.Lstat(target)
	switch {
	case withinAny(target, append([]string{h.Home}, h.Private...)) || inAnyHome(target):
		return "", refuse("%s is part of Airlock's own state, which no agent may see or change", text.Line(path))
	case fspath.WithinAny(target, []string{"/proc", "/sys", "/dev"}) && !fspath.Within(target, "/dev/shm"):
		return "", refuse("%s describes the host; use the shell, which has its own", text.Line(path))
	case err == nil && !info.Mode().IsRegular() && !info.IsDir():
		return "", refuse("%s is a broken link or a special file; use the shell", text.Line(path))
	}
	return target, nil
}

// claimScratch reports whether a path is scratch space in the host's /tmp: under a name there that is new, or that this session made.
func (s *session) claimScratch(path string) (bool, error) {
	rest, ok := strings.CutPrefix(path, resolved(tmp)+"/")
	if !ok || withinAny(path, append(s.notScratch(), s.root())) {
		return false, nil
	}
	top, _, _ := strings.Cut(rest, "/")
	if _, err := os.Lstat(filepath.Join(tmp, top)); errors.Is(err, fs.ErrNotExist) {
		return true, s.leave(s.ticket, "scratch", s.ticket.Session, top)
	}
	_, made := s.Hook.ticket("scratch", s.ticket.Session, top)
	return made, nil
}

func absolute(dir, path string) string {
	if home, err := os.UserHomeDir(); err == nil && (path == "~" || strings.HasPrefix(path, "~/")) {
		path = home + path[1:]
	}
	return fspath.Resolve(dir, path)
}

// GuardsDir holds the launchers and records of the guards that init installed.
func (h Hook) GuardsDir() string { return filepath.Join(h.Home, "guards") }

func (h Hook) stateDir() string { return filepath.Join(h.Home, "hooks") }

// ProjectRoot returns the top of the git working tree that holds dir, or else
// dir. A repository of dotfiles in the user's home is not a project.
func ProjectRoot(dir, home string) string {
	dir = filepath.Clean(dir)
	for at := dir; at != filepath.Dir(at) && at != tmp && at != filepath.Clean(home); at = filepath.Dir(at) {
		if _, err := os.Lstat(filepath.Join(at, ".git")); err == nil {
			return at
		}
	}
	return dir
}

// Exposed reports whether a job in the workspace could replace the program.
func (h Hook) Exposed(workspace string) bool {
	return fspath.Within(resolved(h.Program), resolved(workspace))
}

var globMeta = regexp.MustCompile(`[*?\[\]{}\\]`)

// Glob matches just that path.
func Glob(path string) string { return globMeta.ReplaceAllString(path, `\$0`) }

// ProgramGlobs match the program, and what it runs from its own directory.
func (h Hook) ProgramGlobs() (globs []string) {
	dir, name := filepath.Split(resolved(h.Program))
	for _, name := range []string{name, "airlock-guest", "runtimes"} {
		globs = append(globs, Glob(dir+name))
	}
	return globs
}

// resolved follows the links of a path, as far as it exists.
func resolved(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	path = filepath.Clean(path)
	if dir := filepath.Dir(path); dir != path {
		return filepath.Join(resolved(dir), filepath.Base(path))
	}
	return path
}
