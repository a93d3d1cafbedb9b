package client

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"iter"
	"time"

	"github.com/airlock/airlock/internal/dirsync"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/routine"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Workspace is the own workspace of one of the agent's sessions. A path is relative to it, or absolute as its jobs see
// it, within the workspace or /tmp. Any other is refused with bad_workspace, and a missing one with not_found.
// Calls outlast a worker or a monitor that fails, except for Move and Drop.
type Workspace struct {
	c       *Client
	session string
	// patient calls also wait while the agent is over its rate.
	patient bool
}

// Workspace returns a session's own workspace, which Open or Push makes.
func (c *Client) Workspace(session string) Workspace { return Workspace{c: c, session: session} }

// Workspaces lists the agent's sessions that have a workspace of their own.
func (c *Client) Workspaces(ctx context.Context) ([]*pb.Workspace, error) {
	return allPages(func(from *pb.JobRequest) ([]*pb.Workspace, int64, error) {
		page, err := c.Workspace("").ask(ctx, protocol.VerbWorkspaces, from)
		return page.GetWorkspaces(), page.GetTotal(), err
	})
}

// ask repeats a verb until it is answered. Each try may take longer than the last, since a large file may have to be hashed.
func (w Workspace) ask(ctx context.Context, verb protocol.Verb, q *pb.JobRequest) (*pb.FileList, error) {
	const outage, fewestTries = 30 * time.Second, 4
	once := verb == protocol.VerbMove || verb == protocol.VerbDrop
	q.Session = w.session
	for began, tries := time.Now(), 0; ; tries++ {
		wait := patience << min(tries, fewestTries)
		if once {
			wait = outcomeWait
		}
		list := &pb.FileList{}
		err := w.c.ask(ctx, verb, wait, q, list)
		if err == nil {
			return list, nil
		}
		refusal, _ := errors.AsType[*pb.Error](err)
		switch {
		case w.patient && refusal.GetCode() == pb.CodeRateLimited:
		case once, refusal.GetCode() != pb.CodeUnavailable, tries >= fewestTries && time.Since(began) > outage:
			return nil, err
		}
		if !routine.Sleep(ctx, max(time.Duration(refusal.GetRetryAfter()*float64(time.Second)), 10*time.Millisecond)) {
			return nil, ctx.Err()
		}
	}
}

// one asks about one file.
func (w Workspace) one(ctx context.Context, verb protocol.Verb, q *pb.JobRequest) (*pb.File, error) {
	list, err := w.ask(ctx, verb, q)
	if err != nil {
		return nil, err
	}
	if len(list.Files) != 1 {
		return nil, fmt.Errorf("%s was answered with %d files, not one", verb, len(list.Files))
	}
	return list.Files[0], nil
}

// Open makes the workspace, unless it exists. The session's jobs then work there, unless they name another. They see
// it at mount: "/sandbox/work", which is the default, "/workspace", or "/home/NAME". That one is also their HOME, and
// comes with a second shared directory, /workspace.
func (w Workspace) Open(ctx context.Context, mount string) (*pb.Workspace, error) {
	list, err := w.ask(ctx, protocol.VerbOpen, &pb.JobRequest{Path: mount})
	return list.GetWorkspace(), err
}

// AddDirectory gives the workspace a further directory at the root, such as "/app". Jobs that run already do not see it.
func (w Workspace) AddDirectory(ctx context.Context, path string) error {
	_, err := w.ask(ctx, protocol.VerbOpen, &pb.JobRequest{To: path})
	return err
}

// Drop cancels the session's jobs, and removes it with its files.
func (w Workspace) Drop(ctx context.Context) error {
	_, err := w.ask(ctx, protocol.VerbDrop, &pb.JobRequest{})
	return err
}

// Stat describes a path. It does not follow a link at its end.
func (w Workspace) Stat(ctx context.Context, path string) (*pb.File, error) {
	file, err := w.one(ctx, protocol.VerbStat, &pb.JobRequest{Path: path})
	if file.GetKind() == pb.KindNone {
		return nil, protocol.Refusal(pb.CodeNotFound, "%.300q: no such file or directory", path)
	}
	return file, err
}

// List describes what a directory holds, so many levels deep, or with 0 all of it. Parents come first.
func (w Workspace) List(ctx context.Context, path string, depth int) (all []*pb.File, err error) {
	for file, err := range w.Walk(ctx, path, depth) {
		if err != nil {
			return nil, err
		}
		all = append(all, file)
	}
	return all, nil
}

// Walk is List in bounded memory. An error comes last.
func (w Workspace) Walk(ctx context.Context, path string, depth int) iter.Seq2[*pb.File, error] {
	return func(yield func(*pb.File, error) bool) {
		for q := (&pb.JobRequest{Path: path, Depth: int32(min(depth, protocol.MaxPath))}); ; {
			page, err := w.ask(ctx, protocol.VerbList, q)
			if err != nil {
				yield(nil, err)
				return
			}
			for _, file := range page.Files {
				if !yield(file, nil) {
					return
				}
			}
			if q.After = page.GetNext(); q.After == "" {
				return
			}
		}
	}
}

// Read copies a file. It fails with conflict if the file is replaced meanwhile, and with policy_denied if a secret in it is masked.
func (w Workspace) Read(ctx context.Context, path string, to io.Writer) error {
	var first *pb.File
	for offset := int64(0); ; {
		piece, err := w.one(ctx, protocol.VerbRead, &pb.JobRequest{Path: path, Offset: offset})
		if err != nil {
			return err
		}
		if first == nil {
			first = piece
		}
		if piece.Size != first.Size || !piece.ModifiedAt.AsTime().Equal(first.ModifiedAt.AsTime()) {
			return protocol.Refusal(pb.CodeConflict, "%.300q changed while it was being read", path)
		}
		if piece.Masked {
			return protocol.Refusal(pb.CodePolicyDenied, "%.300q holds a secret that the policy masks, so it cannot be read as it is", path)
		}
		if _, err := to.Write(piece.Data); err != nil || !piece.More || len(piece.Data) == 0 {
			return err
		}
		offset += int64(len(piece.Data))
	}
}

// Write replaces a file, whole or not at all, and makes its parents.
func (w Workspace) Write(ctx context.Context, path string, from io.Reader) (*pb.File, error) {
	return w.WriteWith(ctx, path, from, nil)
}

// WriteWith is Write for a file with metadata.
func (w Workspace) WriteWith(ctx context.Context, path string, from io.Reader, metadata map[string]string) (*pb.File, error) {
	var data bytes.Buffer
	sum := sha256.New()
	for piece := (&pb.File{Path: path, Metadata: metadata}); ; piece.Offset += int64(len(piece.Data)) {
		data.Reset()
		n, err := data.ReadFrom(io.LimitReader(io.TeeReader(from, sum), protocol.MaxData))
		if err != nil {
			return nil, err
		}
		piece.Data, piece.More = data.Bytes(), n == protocol.MaxData
		if !piece.More {
			piece.Hash = fmt.Sprintf("sha256:%x", sum.Sum(nil))
		} else if piece.Upload == "" {
			piece.Upload = rand.Text()
		}
		if file, err := w.one(ctx, protocol.VerbWrite, &pb.JobRequest{Files: []*pb.File{piece}}); err != nil || !piece.More {
			return file, err
		}
	}
}

// Mkdir makes a directory and its parents. It reports false if the directory was there.
func (w Workspace) Mkdir(ctx context.Context, path string) (made bool, err error) {
	before, err := w.one(ctx, protocol.VerbStat, &pb.JobRequest{Path: path})
	if err != nil || before.Kind == pb.KindDirectory {
		return false, err
	}
	_, err = w.one(ctx, protocol.VerbWrite, &pb.JobRequest{Files: []*pb.File{{Path: path, Kind: pb.KindDirectory}}})
	return err == nil && before.Kind == pb.KindNone, err
}

// Move renames a path, and makes the parents of the new one.
func (w Workspace) Move(ctx context.Context, from, to string) (*pb.File, error) {
	return w.one(ctx, protocol.VerbMove, &pb.JobRequest{Path: from, To: to})
}

// Remove removes a path and all below it, if it is there.
func (w Workspace) Remove(ctx context.Context, path string) error {
	_, err := w.one(ctx, protocol.VerbWrite, &pb.JobRequest{Files: []*pb.File{{Path: path, Kind: pb.KindNone}}})
	return err
}

type (
	// TransferOptions change a push or a pull: DryRun, Force, Reset, Trust, Exclude, Progress and StateDir.
	TransferOptions = dirsync.Options
	// Transfer has the Impact and the Changes of a push or a pull, and the Conflicts or Untrusted changes that stopped it.
	Transfer = dirsync.Transfer
)

// Push opens the workspace, and sends what has changed in a local directory since the last push or pull. It fails with
// conflict, and sends nothing, if the session has changed one of those files too. After any other error, the next push
// goes on where this one stopped. A Transfer comes with an error too, once the changes are known.
func (w Workspace) Push(ctx context.Context, dir string, o TransferOptions) (*Transfer, error) {
	w.patient = true
	return dirsync.Push(ctx, w.ask, dir, o)
}

// Pull applies to a local directory what has changed in the workspace since the last push or pull, whole or not at all.
// It fails with conflict if one of those files has changed locally too, and with forbidden if the session has changed
// what runs later, such as a git hook. It resumes, and answers, as Push does.
func (w Workspace) Pull(ctx context.Context, dir string, o TransferOptions) (*Transfer, error) {
	w.patient = true
	return dirsync.Pull(ctx, w.ask, dir, o)
}
