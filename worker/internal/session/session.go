// Package session keeps, on the pool's disk, what an agent's jobs leave for its
// later ones: a session's shell state, /tmp and chain of held changes, and the
// agent's caches.
//
// The event log decides what is still held. The chain here only remembers the
// order, and is checked against the log whenever it is used. The queue lets one
// foreground job of a session run at a time, so only that job sees the shared
// delta; a background job gets a delta of its own.
package session

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/airlock/airlock/internal/atomicfile"
	"github.com/airlock/airlock/internal/lockfile"
)

const (
	formatVersion = 1
	stateFile     = "state.json"
)

// State is what a session remembers.
type State struct {
	Version   int    `json:"version"`
	Workspace string `json:"workspace,omitempty"`
	Cwd       []byte `json:"cwd,omitempty"`
	// Hosted says that a job has started in a workspace of the host.
	Hosted bool `json:"hosted,omitempty"`
	// Own is where jobs see the session's own workspace, once that has been opened. No other has had its OwnID.
	Own   string `json:"own,omitempty"`
	OwnID string `json:"own_id,omitempty"`
	// Further are its directories at the root, such as /app.
	Further []string `json:"further,omitempty"`
	// Env holds the variables that the session's commands have exported.
	Env map[string][]byte `json:"env,omitempty"`
	// Unset names those that they have taken out of the environment.
	Unset []string `json:"unset,omitempty"`
	// Variables are not exported. Definitions is shell code for functions, aliases and arrays.
	Variables   map[string][]byte `json:"variables,omitempty"`
	Definitions []byte            `json:"definitions,omitempty"`
	Umask       string            `json:"umask,omitempty"`
	// Masked has where, in each variable, a secret file's values start and end. They may outlast the file and the worker.
	Masked map[string][][]int `json:"masked,omitempty"`

	Chain []Link `json:"chain,omitempty"`

	// Delta numbers the directory that flattens the sets in Stacked. It was
	// made during Boot, and is not trusted after the machine has restarted.
	Delta   int      `json:"layer,omitempty"`
	Stacked []string `json:"stacked,omitempty"`
	Boot    string   `json:"boot,omitempty"`
}

// Session is one session's directory.
type Session struct{ dir string }

// Of returns a session in an agent's directory.
func Of(agentDir, name string) Session { return Session{filepath.Join(agentDir, "sessions", name)} }

// Tmp is the directory that the session's jobs see as /tmp.
func (s Session) Tmp() string { return filepath.Join(s.dir, "tmp") }

// Scratch is the working directory of a session without a workspace.
func (s Session) Scratch() string { return filepath.Join(s.dir, "scratch") }

// Baselines is where the gate keeps what people had in the files that the session has changed.
func (s Session) Baselines() string { return filepath.Join(s.dir, "baselines") }

// Update changes the session's state under its lock, and returns it. The
// session is made on first use.
func (s Session) Update(ctx context.Context, change func(*State) error) (State, error) {
	if err := s.create(); err != nil {
		return State{}, fmt.Errorf("make the session's directory: %w", err)
	}
	lock, err := lockfile.Wait(ctx, filepath.Join(s.dir, "lock"))
	if err != nil {
		return State{}, fmt.Errorf("lock the session: %w", err)
	}
	defer func() { _ = lock.Close() }()
	state, stored, err := s.read()
	if err != nil {
		return State{}, err
	}
	if err := change(&state); err != nil {
		return State{}, err
	}
	return state, s.write(state, stored)
}

func (s Session) create() error {
	now := time.Now()
	if os.Chtimes(s.dir, now, now) == nil { // its time says when it was last used
		if _, err := os.Stat(s.Scratch()); err == nil {
			return nil
		}
	}
	if err := os.MkdirAll(s.Tmp(), 0o700); err != nil {
		return err
	}
	if err := os.Chmod(s.Tmp(), 0o777|fs.ModeSticky); err != nil {
		return err
	}
	return os.MkdirAll(s.Scratch(), 0o700) // as a job sees it, or its first would seem to change the mode
}

func (s Session) read() (state State, stored []byte, err error) {
	path := filepath.Join(s.dir, stateFile)
	stored, err = os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(stored) == 0 {
		return State{Version: formatVersion}, nil, nil
	}
	if err == nil {
		err = json.Unmarshal(stored, &state)
	}
	if err != nil {
		return State{}, nil, fmt.Errorf("read the session's state: %w; use another session", err)
	}
	if state.Version != formatVersion {
		return State{}, nil, fmt.Errorf("the session has format %d and this release reads %d: upgrade Airlock", state.Version, formatVersion)
	}
	return state, stored, nil
}

func (s Session) write(state State, stored []byte) error {
	data, err := json.Marshal(state)
	if err != nil || bytes.Equal(data, stored) {
		return err
	}
	if err := atomicfile.WriteUnsynced(filepath.Join(s.dir, stateFile), data); err != nil {
		return fmt.Errorf("store the session's state: %w", err)
	}
	return nil
}

// Collect removes an agent's sessions that have been idle for long, unless inUse says otherwise.
func Collect(ctx context.Context, agentDir string, idle time.Duration, inUse func(name string) bool) error {
	entries, err := os.ReadDir(filepath.Join(agentDir, "sessions"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if info, statErr := entry.Info(); statErr == nil && time.Since(info.ModTime()) > idle && !inUse(entry.Name()) {
			err = errors.Join(err, Of(agentDir, entry.Name()).Remove(ctx))
		}
	}
	return err
}
