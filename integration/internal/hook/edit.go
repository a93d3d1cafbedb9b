package hook

// The file tools of Claude Code and opencode write on the host, and a hook cannot
// do that in their place: it runs before the user's own rules have had their say.
// So an edit has three steps. A dry run shows that the gate would let it pass;
// the tool writes; and the hook puts the old file back and makes the same change
// as a job, which can be undone. An edit that needs a person never reaches the tool.
//
// Codex needs only the first step, and that only because it hides from its model why a write failed.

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

	"github.com/airlock/airlock/integration/internal/filejob"
	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// maxFile bounds the copy that is kept while a tool runs.
const maxFile = 32 << 20

// snapshot is a file at one moment.
type snapshot struct {
	Path     string      `json:"path"`
	Exists   bool        `json:"exists"`
	Content  []byte      `json:"content"`
	Mode     fs.FileMode `json:"mode"`
	Modified time.Time   `json:"modified"`
	// Missing are the directories above it that do not exist, innermost first.
	Missing []string `json:"missing"`
	// Scratch says that the file stays in the host's /tmp.
	Scratch bool `json:"scratch"`
}

func takeSnapshot(path string) (snapshot, error) {
	s := snapshot{Path: path}
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		for dir := filepath.Dir(path); errors.Is(err, fs.ErrNotExist); dir = filepath.Dir(dir) {
			if _, err = os.Lstat(dir); err != nil {
				s.Missing = append(s.Missing, dir)
			}
		}
		return s, nil
	case err != nil:
		return s, refuse("%v", err)
	case !info.Mode().IsRegular() || info.Size() > maxFile:
		return s, refuse("%s is not a regular file of up to %s; change it in the shell", text.Line(path), text.Bytes(maxFile))
	}
	s.Exists, s.Mode, s.Modified = true, info.Mode(), info.ModTime()
	s.Content, err = os.ReadFile(path)
	return s, err
}

func (s snapshot) same(other snapshot) bool {
	return s.Exists == other.Exists && bytes.Equal(s.Content, other.Content)
}

func (s snapshot) restore() error {
	if s.Exists { // in place, for the sake of its other names
		return errors.Join(os.WriteFile(s.Path, s.Content, s.Mode), os.Chmod(s.Path, s.Mode), os.Chtimes(s.Path, time.Time{}, s.Modified))
	}
	if err := os.Remove(s.Path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, dir := range s.Missing {
		_ = os.Remove(dir) // it stays if something else has come to lie in it
	}
	return nil
}

// jobFor returns the job that leads from one state of a file to another.
func (s *session) jobFor(before, after snapshot) (*pb.Request, error) {
	switch name := s.short(before.Path); {
	case !after.Exists:
		return filejob.Remove(name, false), nil
	case before.Exists && !before.Scratch:
		return filejob.Replace(name, before.Content, after.Content)
	default:
		return filejob.Write(name, after.Content)
	}
}

// editsDir holds a snapshot of each file that a tool of the agent's session is about to write.
func (h Hook) editsDir(id string) string {
	return filepath.Join(h.stateDir(), h.Kind+"-"+digest(id)+".edits")
}

// beforeEdit checks each file of a call. It reports whether the gate has passed them all.
func (s *session) beforeEdit(ctx context.Context, c call) (gated bool, err error) {
	intents := c.intents()
	gated = len(intents) > 0
	for _, in := range intents {
		if info, err := os.Lstat(in.path); in.deletes && err == nil && !info.Mode().IsRegular() {
			return false, refuse("%s is not a regular file; remove it in the shell", text.Line(in.path))
		}
		if in.from != "" && s.Kind != Codex {
			return false, refuse("move %s with mv in the shell, and then patch it", text.Line(in.from))
		}
		if in.from != "" { // Codex reads it on the host, and its text ends up under the new name
			if err := s.checkRead(ctx, in.from); err != nil {
				return false, err
			}
		}
		path, err := s.locate(in.path)
		if err != nil {
			return false, err
		}
		if s.agentsOwn(path, true) {
			gated = false
			continue
		}
		before, err := takeSnapshot(path)
		if err != nil {
			return false, err
		}
		if before.Scratch, err = s.claimScratch(path); err != nil {
			return false, err
		}
		if err := s.tryEdit(ctx, c, in, before, len(intents) == 1); err != nil {
			return false, err
		}
		if s.Kind == Codex { // its environment makes the change, and is not told whose it is
			t := s.ticket
			t.From = in.from
			err = s.leave(t, "file", path)
		} else {
			err = keep(filepath.Join(s.editsDir(c.Session), digest(path)), before)
		}
		if err != nil {
			return false, err
		}
	}
	return gated, nil
}

// tryEdit returns nil if the tool may write the file. alone says that the call has no other.
func (s *session) tryEdit(ctx context.Context, c call, in intent, before snapshot, alone bool) error {
	content, exact := in.predict(string(before.Content))
	if !exact {
		content = string(before.Content) + "\n" // any change shows what the path needs; the real one meets the gate afterwards
	}
	after := snapshot{Exists: !in.deletes, Content: []byte(content)}
	q, err := s.jobFor(before, after)
	if err != nil {
		return refuse("%v", err)
	}
	q.DryRun, q.Reason = true, "Check: "+q.Reason
	r, _, err := s.run(ctx, q)
	switch {
	case err != nil:
		return err
	case before.Scratch && r.Status == pb.StatusCompleted && r.GetExitCode() == 0:
		return nil
	}
	if err := s.judge(before.Path, r); err != nil || r.ChangeStatus == pb.ChangeNone || r.GetGate() == policy.GateAuto {
		return err
	}
	if !alone || !exact && !in.deletes {
		return refuse("changing %s needs approval. Nothing was changed: send that file by itself, written whole or with the exact old text, or change it in the shell", text.Line(before.Path))
	}
	if q, err = s.jobFor(before, after); err != nil {
		return err
	}
	if c.ID != "" { // the user's and the project's settings may both have the hook
		q.IdempotencyKey = "edit-" + digest(c.Session, c.ID, before.Path, content)
	}
	if err := s.change(ctx, before.Path, q); err != nil {
		return err
	}
	return refuse("the change to %s was approved and has been made, in place of this tool. Do not repeat it; read the file before you edit it again", text.Line(before.Path))
}

// afterEdit puts back the file that the tool replaced, and makes the same change again as a job.
func (s *session) afterEdit(ctx context.Context, c call) error {
	var failures []error
	for _, in := range c.intents() {
		record := filepath.Join(s.editsDir(c.Session), digest(resolved(in.path)))
		if os.Rename(record, record+".taken") != nil {
			continue // the agent's own file, or another copy of the hook has it
		}
		failures = append(failures, s.replay(ctx, record+".taken"), os.Remove(record+".taken"))
	}
	if err := errors.Join(failures...); err != nil {
		return refuse("the tool's change was taken back. %v", err)
	}
	return nil
}

func (s *session) replay(ctx context.Context, record string) error {
	before, err := readSnapshot(record)
	if err != nil {
		return err
	}
	after, err := takeSnapshot(before.Path)
	if err != nil || before.same(after) {
		return err
	}
	q, err := s.jobFor(before, after)
	if before.Scratch {
		if err == nil {
			_, _, err = s.run(ctx, q) // for the audit, and so that commands find it
		}
		return err
	}
	if err := errors.Join(err, before.restore()); err != nil {
		return err
	}
	return s.change(ctx, before.Path, q)
}

func readSnapshot(record string) (s snapshot, err error) {
	data, err := os.ReadFile(record)
	if err == nil {
		err = json.Unmarshal(data, &s)
	}
	if err != nil {
		return s, fmt.Errorf("read the copy of the file: %w", err)
	}
	return s, nil
}

// awaitEdits holds the user's own hooks back while an edit is made again. They
// start beside Airlock's, and a formatter would otherwise find the old file.
func (h Hook) awaitEdits(ctx context.Context, id string) {
	const recent = 20 * time.Second
	busy := func() bool {
		records, _ := filepath.Glob(filepath.Join(Glob(h.editsDir(id)), "[0-9a-f]*"))
		for _, record := range records {
			before, err := readSnapshot(record)
			if err != nil || filepath.Ext(record) == ".taken" {
				return true // an error means that it was taken just now
			}
			if info, err := os.Stat(before.Path); err == nil && !info.ModTime().Equal(before.Modified) && time.Since(info.ModTime()) < recent {
				return true
			}
		}
		return false
	}
	for deadline := time.Now().Add(recent); ctx.Err() == nil && time.Now().Before(deadline) && busy(); {
		time.Sleep(20 * time.Millisecond)
	}
}
