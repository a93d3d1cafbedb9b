// Package dirsync pushes a directory into a session's own workspace, and pulls what changed there.
//
// Both are a merge of three trees: the side that gives, the side that takes, and the base, which is what the two last
// agreed on. The base is kept on this machine, so a push sends no list of files. Without one nothing is deleted, and
// each file that differs is a conflict.
//
// All that comes from the workspace is untrusted. No link is followed on either side.
package dirsync

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Options change a push or a pull.
type Options struct {
	// DryRun only tells what would change.
	DryRun bool
	// Force settles each conflict in favour of the sending side.
	Force bool
	// Reset is Force for a push that also restores the files that only the session has changed.
	Reset bool
	// Trust lets a pull change what runs later on this machine, such as git's hooks and settings.
	Trust bool
	// Exclude has patterns, as for path.Match, of names or relative paths that are left alone on both sides. Those of
	// a push hold for all later transfers of the directory, until one has the pattern "".
	Exclude []string
	// Progress is told how many bytes of content have been moved, of how many.
	Progress func(done, total int64)
	// StateDir keeps what was last pushed or pulled. The default is airlock/transfers in the user's cache directory.
	StateDir string

	// afterStep lets a test stop a pull between two changes to the directory.
	afterStep func()
}

// Transfer is what a push or a pull did, or would do. Paths are relative to the directory.
type Transfer struct {
	Workspace *pb.Workspace `json:"workspace"`
	Impact    *pb.Impact    `json:"impact"`
	Changes   []*pb.Change  `json:"changes"`
	// Bytes is how much content was moved. What an earlier try had moved does not count.
	Bytes int64 `json:"bytes_transferred"`
	// Conflicts are the paths that changed on both sides.
	Conflicts []string `json:"conflicts,omitempty"`
	// Untrusted are the changes that need Options.Trust, each with its reason.
	Untrusted []string `json:"untrusted,omitempty"`
	// Skipped are sockets, devices and the like.
	Skipped []string `json:"skipped,omitempty"`
	// Denied are the paths that the policy keeps out of the workspace, and Excluded the patterns that were in force.
	Denied   []string `json:"denied,omitempty"`
	Excluded []string `json:"excluded,omitempty"`
	// Replaced is the directory that has what a pull replaced or deleted, until a later one does so.
	Replaced string `json:"replaced,omitempty"`
	// Finished says that an interrupted pull was finished first, but for the paths in Left, which had been changed since.
	Finished bool     `json:"finished_earlier_pull,omitempty"`
	Left     []string `json:"left,omitempty"`
}

// Ask sends one verb on the session's workspace.
type Ask func(context.Context, protocol.Verb, *pb.JobRequest) (*pb.FileList, error)

// transfer is one push or pull.
type transfer struct {
	Options
	Transfer
	send Ask
	root *os.Root
	// stored is kept in baseFile, and base is its Files.
	stored      storedBase
	base        tree
	baseFile    string
	done, total int64
	// The modification times of each side's files.
	localTimes, remoteTimes map[string]time.Time
}

// begin opens the directory and the workspace. A push makes the workspace, and a pull the directory, unless it is a dry run.
func begin(ctx context.Context, ask Ask, push bool, dir string, o Options) (_ *transfer, err error) {
	for _, pattern := range o.Exclude {
		if _, err := path.Match(pattern, ""); err != nil {
			return nil, fmt.Errorf("cannot exclude %q: %w", pattern, err)
		}
	}
	if info, err := os.Stat(dir); err == nil && !info.IsDir() {
		return nil, fmt.Errorf("%s is not a directory", dir)
	} else if err != nil && (push || o.DryRun || !errors.Is(err, os.ErrNotExist)) {
		return nil, err
	}
	if o.StateDir == "" {
		cache, err := os.UserCacheDir()
		if err != nil {
			return nil, fmt.Errorf("find a place to remember what was pushed: %w", err)
		}
		o.StateDir = filepath.Join(cache, "airlock", "transfers")
	}
	t := &transfer{Options: o, Transfer: Transfer{Impact: &pb.Impact{}}, send: ask}
	t.localTimes, t.remoteTimes = map[string]time.Time{}, map[string]time.Time{}
	defer func() {
		if err != nil && t.root != nil {
			_ = t.root.Close()
		}
	}()
	// This comes first, since the workspace may have gone.
	if t.root, err = openDirectory(dir); err == nil && !o.DryRun {
		if err := t.finishPull(ctx); err != nil {
			return nil, err
		}
	}
	verb := protocol.VerbStat
	if push && !o.DryRun {
		verb = protocol.VerbOpen
	}
	opened, err := ask(ctx, verb, &pb.JobRequest{})
	if absent := push && o.DryRun && protocol.AsRefusal(err).GetCode() == pb.CodeNotFound; err != nil && !absent {
		return nil, err
	}
	t.Workspace = opened.GetWorkspace()
	if t.root == nil {
		if err := os.MkdirAll(dir, 0o777); err != nil {
			return nil, err
		}
		if t.root, err = openDirectory(dir); err != nil {
			return nil, err
		}
	}
	if err = t.loadBase(push); err == nil && push && t.Finished {
		err = t.clearPullDir()
	}
	return t, err
}

// openDirectory names the root by its one real path.
func openDirectory(dir string) (_ *os.Root, err error) {
	if dir, err = filepath.Abs(dir); err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return nil, err
	}
	return os.OpenRoot(dir)
}

func (t *transfer) ask(ctx context.Context, verb protocol.Verb, q *pb.JobRequest) (*pb.FileList, error) {
	q.WorkspaceId, q.NoFollow = t.Workspace.GetId(), true
	return t.send(ctx, verb, q)
}

// advance counts bytes as moved, for Progress. fresh is how many of them no earlier try had moved.
func (t *transfer) advance(n, fresh int64) {
	t.done, t.Bytes = t.done+n, t.Bytes+fresh
	if t.Progress != nil {
		t.Progress(t.done, t.total)
	}
}

// excluded reports whether a path, or a directory above it, is left alone.
func (t *transfer) excluded(p string) bool {
	if denied := t.Workspace.GetDenied(); protocol.Denied(denied, p) {
		if !protocol.Denied(denied, path.Dir(p)) && !slices.Contains(t.Denied, p) {
			t.Denied = append(t.Denied, p)
		}
		return true
	}
	for ; p != "."; p = path.Dir(p) {
		for _, pattern := range t.Excluded {
			pattern = strings.TrimSuffix(pattern, "/")
			whole, _ := path.Match(strings.TrimPrefix(pattern, "./"), p) // begin has checked it
			if name, _ := path.Match(pattern, path.Base(p)); whole || name {
				return true
			}
		}
		if strings.EqualFold(path.Base(p), pullDir) {
			return true
		}
	}
	return false
}

// firstOf names the first few of some paths.
func firstOf(paths []string) string {
	const most = 10
	named := text.Line(strings.Join(paths[:min(len(paths), most)], ", "))
	if len(paths) > most {
		named += fmt.Sprintf(" and %d more", len(paths)-most)
	}
	return named
}
