//go:build linux

package worker

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/worker/internal/changeset"
	"github.com/airlock/airlock/worker/internal/sandbox"
	"github.com/airlock/airlock/worker/internal/survey/usergit"
)

// gitsOwnFile matches the usual names of git's settings, which a shut home denies with all its hidden files.
var gitsOwnFile = regexp.MustCompile(`/\.git(config|ignore|attributes|message)[^/]*$|/\.config/git/(config|ignore|attributes)[^/]*$`)

func (p plan) gitHost() usergit.Host {
	return usergit.Host{Home: p.home, Getenv: os.Getenv, Denied: func(path string) bool {
		return fspath.WithinAny(path, p.denied) && (!p.mounts.HomeShut || !gitsOwnFile.MatchString(path))
	}}
}

func (p plan) agentAddress() string { return p.job.Agent() + "@airlock.invalid" }

// readGitSettings is done for each job, so that it sees the host's changes.
func (p plan) readGitSettings() usergit.Settings {
	if !p.rules.Sandbox.Filesystem.Toolchains {
		return usergit.Identity(sandbox.GitSettings, p.job.Agent(), p.agentAddress())
	}
	return usergit.Read(p.gitHost(), sandbox.GitSettings, p.job.Agent(), p.agentAddress())
}

// gitNotes says where the job's git did not do as the user's would have.
func (p plan) gitNotes(draft *changeset.Draft) []string {
	return p.git.Notes(p.gitHost(), draft.After(), draft.Changes(), func(path string) bool {
		target, err := filepath.EvalSymlinks(path)
		shown := fspath.WithinAny(target, slices.Concat(p.roots, p.mounts.Read)) && !fspath.WithinAny(target, p.denied)
		return err != nil || shown // what the host lacks is not missed
	})
}
