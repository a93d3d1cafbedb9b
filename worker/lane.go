//go:build linux

package worker

import (
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/airlock/airlock/internal/lane"
	"github.com/airlock/airlock/internal/protocol"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/changeset"
	"github.com/airlock/airlock/worker/internal/survey"
)

// confirmLane decides again with what only a worker can see: state that makes a plain command run other code.
func (r *run) confirmLane() error {
	result := r.job.Result
	if result.Lane == pb.LaneNamespace {
		facts := lane.Facts{Isolation: r.rules.Sandbox.Isolation, Opaque: r.gitPrograms(), Variables: slices.Collect(maps.Keys(r.state.Env))}
		if decided, reason := lane.Decide(facts); decided != result.Lane {
			result.Lane, result.LaneReason = decided, reason
		}
	}
	if !slices.Contains(r.lanes, result.Lane) {
		return protocol.Refusal(pb.CodeLaneUnavailable, "this command needs gVisor, which does not work on its worker (%s)", r.laneProblem)
	}
	return nil
}

// gitPrograms says why the git that the command runs could start another program, or returns "".
func (r *run) gitPrograms() string {
	if len(r.job.GitDirs) == 0 {
		return ""
	}
	if r.homeView.ConfiguresGit(r.committer()) {
		return "the agent has changed git's settings"
	}
	view := r.store.Begin(r.name+"-git", time.Now(), changeset.Limits{})
	defer view.Discard()
	shown := slices.Concat(r.roots, r.mounts.Read)
	for _, root := range shown {
		_ = view.Read(changeset.Root{Path: root, Layer: r.layerOf(root)}, nil) // without a stream it reads nothing
	}
	for _, dir := range r.job.GitDirs {
		if !filepath.IsAbs(dir) {
			dir = filepath.Join(r.cwd, dir)
		}
		files := view.Before()
		if !slices.ContainsFunc(shown, func(root string) bool { return within(dir, root) }) || throughLink(files, dir) {
			return "it runs git in a directory whose settings cannot be read beforehand"
		}
		if survey.NamesProgram(files, dir) {
			return "the repository's git settings name a program"
		}
	}
	return ""
}

// throughLink reports whether an absolute path is a link, or lies beyond one.
func throughLink(files fs.FS, path string) bool {
	for ; path != "/"; path = filepath.Dir(path) {
		if _, err := fs.ReadLink(files, strings.TrimPrefix(path, "/")); err == nil {
			return true
		}
	}
	return false
}
