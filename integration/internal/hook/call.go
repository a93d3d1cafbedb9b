package hook

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/airlock/airlock/internal/atomicfile"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/internal/wirejson"
	"github.com/airlock/airlock/producer/client"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

const (
	memoryVersion = 1
	// forgetAfter matches how long an idle session lasts by default.
	forgetAfter = 24 * time.Hour
)

// memory is what a session's calls have told its shell so far. Without it, each
// call would undo the last one's cd, and overwrite what a job wrote in /tmp.
type memory struct {
	Version int `json:"version"`
	// Directory is where the agent last believed itself to be, or "" if the shell may not know.
	Directory string `json:"directory"`
	// Carried has the stamp of each file that the session has been given.
	Carried map[string]string `json:"carried"`
}

// shellCall is a shell call that is about to run.
type shellCall struct {
	// before, if not nil, is a job to run first. A request's files have no mode, so it makes scripts executable.
	before *pb.Request
	// notes say which files could not be carried over.
	notes []string

	request   *pb.Request
	file      string
	directory string
	stamps    map[string]string
}

// Output is the part of a hooked command that prints.
type Output struct {
	// Note says something in Airlock's own words.
	Note func(format string, args ...any)
	// Follow sends the request, and copies the job's output until it settles.
	Follow func(context.Context, *client.Client) (*pb.Result, error)
	// Await gives a held job that long to be decided.
	Await func(context.Context, *client.Client, *pb.Result, time.Duration) (*pb.Result, error)
}

// Run takes a shell call from its request to its result. A timeout above zero bounds the wait for a reviewer too.
func (h Hook) Run(ctx context.Context, q *pb.Request, timeout time.Duration, out Output) (*pb.Result, error) {
	began := time.Now()
	ctx, stop := h.Caller.WhileParentLives(ctx) // a command that nobody waits for must not run
	defer stop()
	c, err := h.prepare(q)
	if err != nil {
		return nil, err
	}
	for _, note := range c.notes {
		out.Note("%s", note)
	}
	agent, err := h.Connect(ctx, true)
	if err != nil {
		return nil, err
	}
	defer agent.Close()
	if err := cmp.Or(h.Caller.Inherit(ctx, q, agent.ListedVariables), agent.Attach(q)); err != nil {
		return nil, err
	}
	if c.before != nil {
		if _, err := agent.Run(ctx, c.before); err != nil { // if it is refused, the command says what is missing
			return nil, err
		}
	}
	r, err := out.Follow(ctx, agent)
	if err != nil {
		return nil, err
	}
	if err := c.remember(r); err != nil {
		out.Note("the next command may start in another directory: %v", err)
	}
	if timeout > 0 {
		h.Wait = max(min(h.Wait, timeout-time.Since(began)), 0)
	}
	return out.Await(ctx, agent, r, h.Wait)
}

// prepare completes a request just before it is sent, which is when its
// directory is known and its files are written. Its Cwd is the agent's own directory.
func (h Hook) prepare(q *pb.Request) (*shellCall, error) {
	q.Workspace, q.Cwd = resolved(q.Workspace), resolved(q.Cwd)
	c := &shellCall{request: q, file: filepath.Join(h.stateDir(), url.PathEscape(q.Session)+".json"), directory: q.Cwd, stamps: map[string]string{}}
	known, err := recall(c.file)
	if err != nil {
		return nil, err
	}
	if h.Part == "" {
		if err := c.keepDirectory(h, known); err != nil {
			return nil, err
		}
	}
	c.carry(known, append(h.notScratch(), q.Workspace))
	return c, nil
}

// notScratch lists what does not count as the host's /tmp even if it lies there.
func (h Hook) notScratch() []string {
	return append([]string{h.Home, h.Caller.Getenv("HOME")}, h.Private...)
}

// keepDirectory picks the directory of a rewritten call, whose agent never learns where its last command ended.
func (c *shellCall) keepDirectory(h Hook, known memory) error {
	q := c.request
	if h.Kind != ClaudeCode {
		// The agent does not tell its hook a call's directory, but starts the command there.
		here, err := h.Caller.Abs(".")
		if err != nil {
			return fmt.Errorf("find the call's directory: %w", err)
		}
		c.directory = resolved(here)
	}
	if c.directory == q.Cwd && c.directory == known.Directory {
		q.Cwd = "" // wherever the session's shell is
	} else {
		q.Cwd = c.directory
	}
	return nil
}

func (c *shellCall) carry(known memory, private []string) {
	q, room := c.request, maxCarried
	for _, path := range namedInTmp(q.Command) {
		file, err := readTmp(path, room, private)
		if err != nil {
			c.notes = append(c.notes, fmt.Sprintf("the host's %s is not in the sandbox's /tmp: %v; put it in the workspace", text.Line(path), err))
		}
		if file == nil || known.Carried[path] == file.stamp {
			continue
		}
		if q.Files == nil {
			q.Files = map[string]string{}
		}
		q.Files[path], c.stamps[path] = file.content, file.stamp
		room -= len(file.content)
		if !file.executable {
			continue
		}
		if c.before == nil {
			c.before = &pb.Request{
				Argv: []string{"chmod", "+x"}, Reason: "Keep the mode of scripts from the host's /tmp", Files: map[string]string{},
				Workspace: q.Workspace, Cwd: q.Workspace, Session: q.Session, ShellStateOnly: true, Turn: q.Turn,
			}
		}
		c.before.Argv, c.before.Files[path] = append(c.before.Argv, path), ""
	}
}

// remember stores the directory and the /tmp files that the job has given the session's shell.
func (c *shellCall) remember(r *pb.Result) error {
	known, err := recall(c.file) // again: a background call may be old by now
	if err != nil {
		return err
	}
	if r.ExitCode != nil {
		maps.Copy(known.Carried, c.stamps)
	}
	switch {
	case c.request.Background || c.request.Cwd == "":
	case r.Status == pb.StatusCompleted || r.Status == pb.StatusAwaitingApproval:
		known.Directory = c.directory
	default:
		known.Directory = ""
	}
	forgetIdle(filepath.Dir(c.file))
	return keep(c.file, known)
}

func recall(file string) (memory, error) {
	known := memory{Version: memoryVersion, Carried: map[string]string{}}
	info, err := os.Stat(file)
	if errors.Is(err, fs.ErrNotExist) || err == nil && time.Since(info.ModTime()) > forgetAfter {
		return known, nil
	}
	data, err := os.ReadFile(file)
	if err == nil {
		err = json.Unmarshal(data, &known)
	}
	switch {
	case known.Version > memoryVersion:
		return known, fmt.Errorf("%s has format %d and this release reads %d: upgrade Airlock", file, known.Version, memoryVersion)
	case err != nil:
		return known, fmt.Errorf("read %s: %w; remove it", file, err)
	case known.Carried == nil:
		known.Carried = map[string]string{}
	}
	return known, nil
}

// forgetIdle only saves space, so its failures do not matter.
func forgetIdle(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > forgetAfter {
			_ = os.RemoveAll(filepath.Join(dir, entry.Name()))
		}
	}
}

// keep stores a value whole or not at all. It is not synced: none matters after a power cut.
func keep(file string, value any) error {
	data := wirejson.Must(value)
	// Replacing a file makes ext4 write it out at once.
	if old, _ := os.ReadFile(file); bytes.Equal(old, data) && os.Chtimes(file, time.Time{}, time.Now()) == nil {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
		return err
	}
	draft, err := os.CreateTemp(filepath.Dir(file), ".draft-*")
	if err != nil {
		return err
	}
	_, err = draft.Write(data)
	return atomicfile.Commit(draft, file, err)
}
