//go:build linux

package worker

import (
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/airlock/airlock/internal/caller"
	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/lane"
	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/worker/internal/changeset"
	"github.com/airlock/airlock/worker/internal/survey"
)

// reconsiderLane decides again with what only a worker can see: state that makes
// a plain command run other code. It returns why the job must move to gVisor, or "".
func (w *worker) reconsiderLane(p plan) string {
	if lane.Lane(p.job.Result.Lane) == lane.GVisor {
		return ""
	}
	facts := lane.Facts{Isolation: p.rules.Sandbox.Isolation, Variables: slices.Collect(maps.Keys(p.state.Env))}
	facts.Variables = slices.AppendSeq(facts.Variables, maps.Keys(p.state.Variables))
	facts.Variables = append(facts.Variables, p.state.Unset...) // without PATH, bash looks in the current directory too
	for name, value := range p.job.Request.CallerEnv {
		if !caller.Harmless(name, value) && !policy.NamesToolchain(name) {
			facts.Variables = append(facts.Variables, name)
		}
	}
	switch planted := p.rules.PlantedProgram(p.mounts, p.job.Programs); {
	case len(p.state.Definitions) > 0 && p.job.Request.LoginShell:
		facts.Opaque = "its login shell runs start-up code"
	case len(p.state.Definitions) > 0:
		facts.Opaque = "its session has defined functions, aliases or arrays"
	case p.mounts.PathWritable:
		facts.Opaque = "its PATH has a directory that it can write"
	case planted != "":
		facts.Opaque = "the agent could have written " + text.Line(text.Clip(text.Path(planted), 200))
	default:
		facts.Opaque = w.gitPrograms(p)
	}
	if decided, reason := lane.Decide(facts); decided == lane.GVisor {
		return reason
	}
	return ""
}

// gitPrograms says why the git that the command runs could start another program, or returns "".
func (w *worker) gitPrograms(p plan) string {
	if len(p.job.GitDirs) == 0 {
		return ""
	}
	if p.cache.ConfiguresGit() {
		return "the agent has changed git's settings"
	}
	shown := slices.Concat(p.roots, p.mounts.Read)
	view := p.show(w.store.Begin(p.job.Run()+"-git", time.Now(), changeset.Limits{}), shown)
	defer view.Discard()
	for _, dir := range p.job.GitDirs {
		if !filepath.IsAbs(dir) {
			dir = filepath.Join(p.directory(), dir)
		}
		files := view.Before()
		if !fspath.WithinAny(dir, shown) || throughLink(files, dir) {
			return "it runs git in a directory whose settings cannot be read beforehand"
		}
		if survey.NamesProgram(files, dir) {
			return "the repository's git settings name a program"
		}
		if survey.UserNamesProgram(p.git, files, dir) {
			return "the user's git settings name a program"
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
