package session

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/lockfile"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/changeset"
)

const (
	// DefaultMount is where jobs see a session's own workspace, unless it was opened with another path.
	DefaultMount = "/sandbox/work"
	// besideHome is a second shared directory for a workspace that is a home, since programs for hosted sandboxes expect both.
	besideHome = "/workspace"
)

var homeMount = regexp.MustCompile(`^/home/[a-z_][a-z0-9_-]{0,31}$`)

// IsHome reports whether an own workspace at that path is its jobs' HOME.
func IsHome(mount string) bool { return homeMount.MatchString(mount) }

// IsOwnMount reports whether an own workspace can be at that path.
func IsOwnMount(mount string) bool {
	return mount == DefaultMount || mount == besideHome || IsHome(mount)
}

// Dir holds all that the session keeps.
func (s Session) Dir() string { return s.dir }

// Exists reports whether the session has been used, and not removed since.
func (s Session) Exists() bool {
	_, err := os.Stat(s.Scratch())
	return err == nil
}

// Peek returns the state without counting as a use.
func (s Session) Peek() (State, error) {
	state, _, err := s.read()
	return state, err
}

// Beside is the second shared directory of a session whose own workspace is a home.
func (s Session) Beside() string { return filepath.Join(s.dir, "beside") }

// Shared maps the mounts of a session without a host workspace to their directories, which lie directly in Dir.
func (s Session) Shared(st State) map[string]string {
	shared := map[string]string{"/tmp": s.Tmp(), cmp.Or(st.Own, DefaultMount): s.Scratch()}
	if IsHome(st.Own) {
		shared[besideHome] = s.Beside()
	}
	for _, mount := range st.Further {
		shared[mount] = s.further(mount)
	}
	return shared
}

// Open gives the session a workspace of its own, unless it has one. An empty mount takes any.
func (s Session) Open(ctx context.Context, mount string) (State, error) {
	if mount != "" && !IsOwnMount(mount) {
		return State{}, protocol.Refusal(pb.CodeInvalidRequest, "path is %.80q; a session's own workspace can be at %s, %s or /home/NAME",
			mount, DefaultMount, besideHome)
	}
	return s.Update(ctx, func(st *State) error {
		switch {
		case st.Own != "" && mount != "" && mount != st.Own:
			return protocol.Refusal(pb.CodeConflict, "the session has its own workspace at %s already; drop it, or use another session", st.Own)
		case st.Own != "":
			return nil
		case st.Workspace != "" || st.Hosted:
			return protocol.Refusal(pb.CodeBadWorkspace,
				"the session works in a directory of its worker's host, so it has no workspace of its own; use another session")
		}
		if st.Own, st.OwnID = cmp.Or(mount, DefaultMount), rand.Text(); st.Own != DefaultMount {
			st.Cwd = nil
		}
		for _, dir := range s.Shared(*st) {
			if err := os.MkdirAll(dir, 0o700); err != nil {
				return err
			}
		}
		return nil
	})
}

// LockFiles makes others wait to change or list the shared directories, until the result is closed.
func (s Session) LockFiles(ctx context.Context) (io.Closer, error) {
	return lockfile.Wait(ctx, filepath.Join(s.dir, "files.lock"))
}

// Remove deletes the session. Its state goes first, so that nobody takes half a workspace for the whole.
func (s Session) Remove(ctx context.Context) error {
	lock, err := s.LockFiles(ctx)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err == nil { // a full disk has no room for a new lock
		defer func() { _ = lock.Close() }()
	}
	if err := os.Remove(filepath.Join(s.dir, stateFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return changeset.RemoveAll(s.dir)
}

// Merge does to one of the shared directories what a spooled job did to its view of it. Past tmpBudget, /tmp is emptied.
func (s Session) Merge(ctx context.Context, spool, dir string, tmpBudget int64) error {
	lock, err := s.LockFiles(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	return s.merge(spool, dir, tmpBudget)
}

func (s Session) merge(spool, dir string, tmpBudget int64) error {
	if dir == s.Tmp() {
		return changeset.Merge(spool, dir, tmpBudget)
	}
	err := changeset.Replay(spool, dir)
	switch {
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return err // the rest can follow once there is room
	case err != nil:
		if _, statErr := os.Stat(spool); statErr != nil {
			return nil // the job changed nothing
		}
	}
	return errors.Join(err, os.Remove(spool))
}

func (s Session) left() string { return filepath.Join(s.dir, "left") }

// Leave keeps a run's spool for one of the shared directories until Settle. It comes before the run's report, so that
// any worker finds the changes of a job that has been answered, even if the job's own worker has died.
func (s Session) Leave(run, spool, dir string) error {
	if err := os.Mkdir(s.left(), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return os.Rename(spool, filepath.Join(s.left(), run+"."+filepath.Base(dir)))
}

// Settle merges what runs have left, if their jobs ended with them, and drops it if they count for nothing.
// lookup returns a job as the event log has it now.
func (s Session) Settle(ctx context.Context, tmpBudget int64, lookup Lookup) error {
	if entries, _ := os.ReadDir(s.left()); len(entries) == 0 { // missing until the first is left
		return nil
	}
	lock, err := s.LockFiles(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	entries, err := os.ReadDir(s.left())
	for i := 0; err == nil && i < len(entries); i++ {
		spool := filepath.Join(s.left(), entries[i].Name())
		run, dir, _ := strings.Cut(entries[i].Name(), ".")
		var j *record.Job
		if j, err = lookup(record.JobOf(run)); err != nil {
			break
		}
		switch phase := job.PhaseOf(j); {
		case phase == job.Running && j.Run() == run: // not reported yet
		case phase == job.Ended && j.Run() == run && j.Result.GetApproval().GetKind() != pb.ApprovalNetwork:
			err = s.merge(spool, filepath.Join(s.dir, dir), tmpBudget)
		default: // it will start over from the same state, or never be known to have run
			err = os.Remove(spool)
		}
	}
	return err
}

const maxFurther = 16

var (
	topLevel = regexp.MustCompile(`^/\w[\w.-]{0,63}$`)
	// taken are the directories at the root that a sandbox has, or may have.
	taken = strings.Fields("/bin /dev /etc /home /lib /lib32 /lib64 /libx32 /proc /run /sandbox /sbin /sys /tmp /usr /var " + besideHome)
)

func (s Session) further(mount string) string { return filepath.Join(s.dir, "at-"+mount[1:]) }

// AddDirectory gives a session's own workspace a further directory, which the jobs that start later see at the root.
func (s Session) AddDirectory(ctx context.Context, mount string) (State, error) {
	return s.Update(ctx, func(st *State) error {
		switch {
		case slices.Contains(st.Further, mount):
			return nil
		case !topLevel.MatchString(mount) || slices.Contains(taken, mount):
			return protocol.Refusal(pb.CodeBadWorkspace, "to is %.80q; name a new directory at the root, such as /app", mount)
		case len(st.Further) == maxFurther:
			return protocol.Refusal(pb.CodeTooLarge, "the session has %d further directories at the root, which is the limit", maxFurther)
		}
		st.Further = append(st.Further, mount)
		return os.MkdirAll(s.further(mount), 0o700)
	})
}
