//go:build linux

package worker

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/secrets"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/session"
	"github.com/airlock/airlock/worker/internal/workspace"
)

// idleUpload is how long an unfinished upload can be resumed at least.
const idleUpload = 6 * time.Hour

// files serves the verbs on a session's own workspace. The monitor has checked who asks, and recorded it.
func (w *worker) files(ctx context.Context, f *work.Files) (*pb.FileList, error) {
	list, err := w.serveFiles(ctx, f)
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return nil, diskFull(w.tightest())
	}
	return list, err
}

func (w *worker) serveFiles(ctx context.Context, f *work.Files) (*pb.FileList, error) {
	q, verb := f.Request, protocol.Verb(f.Verb)
	if verb == protocol.VerbWorkspaces {
		return w.workspaces(f.Agent, q.GetOffset()), nil
	}
	if refusal := protocol.CheckSession(q.GetSession()); refusal != nil {
		return nil, refusal
	}
	s := session.Of(w.agentDir(f.Agent), q.Session)
	state, err := w.enterWorkspace(ctx, s, f)
	if err != nil {
		return nil, err
	}
	if verb == protocol.VerbDrop {
		if len(state.Chain) > 0 && w.sessionInUse(f.Agent, q.Session) {
			return nil, protocol.Refusal(pb.CodeWrongState, "the session holds changes to the host's files; have them decided, or cancel them")
		}
		return &pb.FileList{}, s.Remove(ctx)
	}
	rules, err := w.Policies.Parse(f.Policy)
	if err != nil {
		return nil, err
	}
	if verb == protocol.VerbOpen && session.IsHome(q.Path) {
		w.warm(f, rules.Policy)
	}
	if verb == protocol.VerbOpen && q.To != "" {
		if state, err = w.addDirectory(ctx, s, rules.Policy, q.To); err != nil {
			return nil, err
		}
	}
	if err := w.settleFiles(ctx, s, rules.Policy, nil); err != nil {
		return nil, err
	}
	// The pieces of one file have no effect on jobs, and need none of theirs.
	amid := len(q.Files) == 1 && (q.Files[0].More || verb == protocol.VerbRead && q.Files[0].Offset > 0)
	if !amid {
		w.exchange(f.Agent, q.Session, false)
	}
	list, err := w.onFiles(ctx, s, state, rules.Policy, f)
	if !amid && (verb == protocol.VerbWrite || verb == protocol.VerbMove) {
		w.exchange(f.Agent, q.Session, true)
	}
	if err == nil {
		list.Workspace = &pb.Workspace{Session: q.Session, Id: state.OwnID, Path: state.Own, UsedAt: timestamppb.Now(), Denied: rules.DeniedInOwnWorkspace()}
	}
	return list, err
}

// enterWorkspace counts a use of the session. Only open makes a session, but any verb finds the files of one whose
// jobs have had no workspace.
func (w *worker) enterWorkspace(ctx context.Context, s session.Session, f *work.Files) (session.State, error) {
	opening, mount := protocol.Verb(f.Verb) == protocol.VerbOpen, ""
	if opening {
		mount = f.Request.Path
		w.awaitSettling(ctx, f.Agent)
	}
	if !s.Exists() {
		if !opening || f.Request.WorkspaceId != "" {
			return session.State{}, noWorkspace(f)
		}
		if refusal := w.reserve(f.Agent, sessionOverhead, 0); refusal != nil {
			return session.State{}, refusal
		}
	}
	state, err := s.Open(ctx, mount)
	if id := f.Request.WorkspaceId; err == nil && id != "" && id != state.OwnID {
		err = noWorkspace(f)
	}
	if err == nil && opening && state.Workspace != "" { // its jobs would not see what is pushed
		err = protocol.Refusal(pb.CodeBadWorkspace, "the session has moved to %s on its worker's host; a job with the workspace %s brings it back",
			text.Line(state.Workspace), state.Own)
	}
	return state, err
}

// addDirectory refuses a place at which the policy shows or denies the host's files.
func (w *worker) addDirectory(ctx context.Context, s session.Session, rules *policy.Policy, mount string) (session.State, error) {
	host, err := rules.ForOwnWorkspace().Resolve(w.home, "")
	if err != nil || fspath.WithinAny(mount, slices.Concat(host.Read, host.Deny)) || slices.ContainsFunc(host.Read, func(p string) bool { return fspath.Within(p, mount) }) {
		return session.State{}, protocol.Refusal(pb.CodeBadWorkspace, "the policy names the host's %.80q, so the session cannot have its own there", mount)
	}
	return s.AddDirectory(ctx, mount)
}

func noWorkspace(f *work.Files) error {
	return protocol.Refusal(pb.CodeNotFound, "%s has no such workspace in the session %q: "+
		"none was pushed or opened, or it was dropped, or was idle for review.session_idle", f.Agent, f.Request.Session)
}

func (w *worker) onFiles(ctx context.Context, s session.Session, state session.State, rules *policy.Policy, f *work.Files) (list *pb.FileList, err error) {
	lock, err := s.LockFiles(ctx)
	if err == nil {
		defer func() { _ = lock.Close() }()
	}
	if now, _ := s.Peek(); now.OwnID != state.OwnID { // it was removed meanwhile
		return nil, noWorkspace(f)
	} else if err != nil {
		return nil, err
	}
	q := f.Request
	files, err := workspace.Open(s.Dir(), state.Own, s.Shared(state), q.NoFollow, w.Config.Retention.AgentBytes)
	if err != nil {
		return nil, err
	}
	defer files.Close()
	files.Denied = rules.DeniedInOwnWorkspace()
	list = &pb.FileList{}
	switch protocol.Verb(f.Verb) {
	case protocol.VerbOpen:
		err = files.DropUploads(idleUpload)
	case protocol.VerbStat:
		list.Files, err = files.Stat(q.Files, q.Hashes)
	case protocol.VerbList:
		return files.List(q.Path, q.After, int(q.Depth), q.Hashes)
	case protocol.VerbRead:
		var mask func([]byte)
		if mask, err = w.fileMask(f, rules); err == nil {
			list.Files, err = files.Read(q.Files, mask)
		}
	case protocol.VerbWrite:
		now, later := workspace.Cost(q.Files)
		if refusal := w.reserve(f.Agent, now, later); refusal != nil {
			return nil, errors.Join(refusal, files.DropUploads(0)) // they only take room now
		}
		list.Files, err = files.Write(q.Files)
	case protocol.VerbMove:
		now, _ := workspace.Cost([]*pb.File{{Path: filepath.Dir(q.To)}})
		if refusal := w.reserve(f.Agent, now, 0); refusal != nil {
			return nil, refusal
		}
		list.Files = []*pb.File{nil}
		list.Files[0], err = files.Move(q.Path, q.To)
	}
	return list, err
}

// fileMask hides in a session's files what fetch would. It is nil if that is nothing.
func (w *worker) fileMask(f *work.Files, rules *policy.Policy) (func([]byte), error) {
	read := &work.Read{}
	if rules.MaskSecrets {
		read.Masked = []*work.Scope{{Policy: f.Policy, Workspace: scratchDir}}
	}
	masker, err := w.readMasker(read, nil)
	if err != nil || masker == nil && !rules.RedactReplies {
		return nil, err
	}
	return func(data []byte) {
		masker.Mask(data)
		if rules.RedactReplies {
			secrets.Mask(data)
		}
	}, nil
}

func (w *worker) workspaces(agent string, offset int64) *pb.FileList {
	var all []*pb.Workspace
	entries, _ := os.ReadDir(filepath.Join(w.agentDir(agent), "sessions")) // missing until the first
	for _, entry := range entries {
		state, _ := session.Of(w.agentDir(agent), entry.Name()).Peek() // one that cannot be read cannot be used
		if info, err := entry.Info(); err == nil && state.Own != "" {
			all = append(all, &pb.Workspace{Session: entry.Name(), Id: state.OwnID, Path: state.Own, UsedAt: timestamppb.New(info.ModTime())})
		}
	}
	rest := all[min(offset, int64(len(all))):]
	return &pb.FileList{Workspaces: slices.Clip(rest[:min(len(rest), protocol.MaxFiles)]), Total: int64(len(all))}
}
