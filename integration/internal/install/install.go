// Package install puts a guard into a coding agent's settings, tests it, checks it and takes it out again.
//
// A guard is a list of files, each with a function that adds Airlock's part and
// one that removes it. A guard is in order if adding changes nothing.
package install

import (
	"bytes"
	"context"
	"crypto/sha256"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/airlock/airlock/integration/internal/hook"
	"github.com/airlock/airlock/internal/atomicfile"
	"github.com/airlock/airlock/internal/shell"
	"github.com/airlock/airlock/internal/wirejson"
)

// Guard is a hook as installed in one set of settings: the user's or a project's.
type Guard struct {
	hook.Hook
	// Dir has the agent's settings: the user's, or with InProject a project's.
	Dir       string
	InProject bool
	// env is added to the environment of the agent's own program.
	env []string
}

// New returns the guard for a project, or for the user if that is "".
func New(h hook.Hook, project string) (g Guard, err error) {
	if g = (Guard{Hook: h, InProject: project != ""}); !g.InProject {
		g.Dir, err = h.Dir()
		return g, err
	}
	g.Dir = filepath.Join(project, map[string]string{hook.ClaudeCode: ".claude", hook.Codex: ".codex", hook.OpenCode: ".opencode"}[h.Kind])
	return g, nil
}

// Settings is the file that has the hook.
func (g Guard) Settings() string {
	switch {
	case g.Kind == hook.Codex:
		return filepath.Join(g.Dir, "hooks.json")
	case g.Kind == hook.OpenCode:
		return filepath.Join(g.Dir, "plugins", "airlock.js")
	case g.InProject:
		return filepath.Join(g.Dir, "settings.local.json") // the hook names paths of this machine
	}
	return filepath.Join(g.Dir, "settings.json")
}

// file is a file that a guard changes. Content that is nil means that it does not exist.
type file struct {
	path, what   string
	executable   bool
	apply, strip func(old []byte) ([]byte, error)
}

// writtenBy marks the files and lines that are Airlock's.
const writtenBy = "Written by 'airlock init'"

// wholeFile describes a file that Airlock writes whole, with nothing of the user's in it.
func wholeFile(path, what, content string) file {
	return file{
		path: path, what: what,
		apply: func(old []byte) ([]byte, error) {
			if len(old) > 0 && !mentions(old, writtenBy) {
				return nil, errors.New("it is your own, and Airlock needs the whole file; move it away and try again")
			}
			return []byte(content), nil
		},
		strip: func(old []byte) ([]byte, error) {
			if mentions(old, writtenBy) {
				return nil, nil
			}
			return old, nil
		},
	}
}

// launcherName tells the agents which shell's syntax to write.
const launcherName = "bash"

// stateDir is in Airlock's home, where no job can reach it.
func (g Guard) stateDir() string {
	return filepath.Join(g.GuardsDir(), fmt.Sprintf("%s-%.4x", g.Kind, sha256.Sum256([]byte(g.Dir))))
}

func (g Guard) launcher() string { return filepath.Join(g.stateDir(), launcherName) }

//go:embed opencode.js
var plugin string

func (g Guard) files(ctx context.Context) []file {
	if g.Kind == hook.Codex {
		return g.codexFiles(ctx)
	}
	script := fmt.Sprintf("#!/bin/sh\n# %s.\n", writtenBy)
	if g.Kind == hook.ClaudeCode { // it sends the guard's own hook this way too, which need not start the program twice
		script += fmt.Sprintf("if [ \"$*\" = %s ]; then\n\t%s\n\texit\nfi\n", shell.Quote(g.Command()), g.Command())
	}
	launcher := wholeFile(g.launcher(), "the agent's shell", script+g.Exec()+"\n")
	launcher.executable = true
	if g.Kind == hook.ClaudeCode {
		return []file{launcher, g.hooksFile()}
	}
	source := fmt.Sprintf("// %s.\nconst hook = %s\nconst shell = %s\n\n%s", writtenBy, wirejson.Must(g.Argv(hook.PartHook)), wirejson.Must(g.launcher()), plugin)
	return []file{launcher, wholeFile(g.Settings(), "a plugin for commands and file tools", source)}
}

// Paths lists the guard's files among the agent's settings.
func (g Guard) Paths() []string {
	if g.Kind == hook.Codex {
		return []string{g.Settings(), g.codexEnvironments(), g.codexConfig()}
	}
	return []string{g.Settings()}
}

// Change is what happened to one file.
type Change struct {
	File string `json:"file"`
	What string `json:"what"`
}

// record is what a guard was installed with, for doctor, and what it found, for its removal.
type record struct {
	Kind      string        `json:"kind"`
	Dir       string        `json:"dir"`
	InProject bool          `json:"in_project"`
	Agent     string        `json:"agent"`
	Config    string        `json:"config"`
	Wait      time.Duration `json:"wait"`
	// Found has each file that had nothing of Airlock's. It is nil for one that did not exist.
	Found map[string][]byte `json:"found"`
}

const recordName = "guard.json"

func readRecord(dir string) (r record, err error) {
	data, err := os.ReadFile(filepath.Join(dir, recordName))
	if err == nil {
		err = json.Unmarshal(data, &r)
	}
	if r.Found == nil {
		r.Found = map[string][]byte{}
	}
	return r, err
}

func read(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

// step is a file's content now, and what it should be.
type step struct {
	file
	old, want []byte
}

// plan lists the files that are not as they should be.
func (g Guard) plan(ctx context.Context) (steps []step, err error) {
	if g.InProject && g.Kind == hook.Codex {
		return nil, errors.New("codex can be guarded only in all projects at once, since it reads its environments only from CODEX_HOME; leave --project out")
	}
	for _, f := range g.files(ctx) {
		s := step{file: f}
		if s.old, err = read(f.path); err == nil {
			s.want, err = f.apply(s.old)
		}
		if err != nil {
			return nil, fmt.Errorf("%s was left as it is: %w", f.path, err)
		}
		if !bytes.Equal(s.old, s.want) {
			steps = append(steps, s)
		}
	}
	return steps, nil
}

// Validate fails if Install would refuse the settings as they are.
func (g Guard) Validate(ctx context.Context) error {
	if prefix := os.Getenv(hook.PrefixVariable); g.Kind == hook.ClaudeCode && prefix != "" && !isLauncher(prefix) {
		return fmt.Errorf("your environment sets %s, which Airlock needs for itself; unset it and try again", hook.PrefixVariable)
	}
	_, err := g.plan(ctx)
	return err
}

// Install adds the guard, or brings it up to date. If it fails, the files are as they were.
func (g Guard) Install(ctx context.Context) (changes []Change, err error) {
	steps, err := g.plan(ctx)
	if err != nil {
		return nil, err
	}
	earlier, _ := readRecord(g.stateDir()) // without one, removal just takes Airlock's part out
	r := record{g.Kind, g.Dir, g.InProject, g.Agent, g.Config, g.Wait, earlier.Found}
	var done []step
	defer func() {
		for _, s := range slices.Backward(done) {
			if err != nil {
				err = errors.Join(err, write(s.file, s.old))
			}
		}
	}()
	take := func(s step) error {
		if _, seen := r.Found[s.path]; !seen && !g.hasOurs(s.old) {
			r.Found[s.path] = s.old
		}
		done, changes = append(done, s), append(changes, Change{s.path, s.what})
		return write(s.file, s.want)
	}
	for _, s := range steps {
		if err := take(s); err != nil {
			return nil, err
		}
	}
	if g.Kind == hook.Codex {
		if err := g.trustHook(ctx, take); err != nil {
			return nil, err
		}
	}
	return changes, write(file{path: filepath.Join(g.stateDir(), recordName)}, wirejson.Must(r))
}

func (g Guard) hasOurs(content []byte) bool {
	return mentions(content, writtenBy) || mentions(content, " hook "+g.Kind)
}

// Remove takes the guard out. A file that the user has not changed since comes back byte for byte.
func (g Guard) Remove(ctx context.Context) (changes []Change, err error) {
	r, _ := readRecord(g.stateDir())
	for _, f := range slices.Backward(g.files(ctx)) {
		old, err := read(f.path)
		if err != nil {
			return changes, err
		}
		if !g.hasOurs(old) && !mentions(old, g.launcher()) {
			continue
		}
		want, err := f.strip(old)
		if err != nil {
			return changes, fmt.Errorf("%s was left as it is: %w", f.path, err)
		}
		if found, known := r.Found[f.path]; known {
			if bare, err := f.strip(found); err == nil && (bytes.Equal(bare, want) || sameJSON(bare, want)) {
				want = found
			}
		}
		if bytes.Equal(old, want) {
			continue
		}
		if err := write(f, want); err != nil {
			return changes, err
		}
		changes = append(changes, Change{f.path, f.what})
	}
	return changes, os.RemoveAll(g.stateDir())
}

// write replaces a file whole or not at all, or removes it. It keeps the file's mode, and a link to it.
func write(f file, data []byte) error {
	path := f.path
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if data == nil {
		if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	mode := fs.FileMode(0o600)
	if info, err := os.Stat(path); f.executable {
		mode = 0o700
	} else if err == nil {
		mode = info.Mode().Perm()
	}
	return atomicfile.WriteFile(path, data, mode)
}

// initCommand is what the user runs to install this guard.
func (g Guard) initCommand() string {
	words := []string{"airlock init", g.Kind}
	if g.Agent != "" {
		words = append(words, "--agent", g.Agent)
	}
	if g.InProject {
		return fmt.Sprintf("'%s --project' in %s", strings.Join(words, " "), filepath.Dir(g.Dir))
	}
	return "'" + strings.Join(words, " ") + "'"
}
