//go:build linux

package worker

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/changeset"
	"github.com/airlock/airlock/worker/internal/sandbox"
)

// Such a workspace is both a root, for its file, and readable.
func TestAWorkspaceWithOneWritableFile(t *testing.T) {
	dir, errDir := filepath.EvalSymlinks(t.TempDir())
	store, errStore := changeset.Open(dir + "/store")
	ws, other := dir+"/ws", dir+"/other"
	if err := errors.Join(errDir, errStore, os.Mkdir(ws, 0o755), os.WriteFile(ws+"/notes", nil, 0o644),
		exec.Command("git", "init", "-q", other).Run(), exec.Command("git", "-C", other, "config", "core.fsmonitor", "./x").Run()); err != nil {
		t.Fatal(err)
	}
	w, p := &worker{store: store}, planFor(&pb.Request{})
	p.mounts.Workspace, p.mounts.Read, p.mounts.Write = ws, []string{ws, other}, []string{ws + "/notes"}
	p.roots, p.job.GitDirs = sandbox.Roots(p.mounts.Write), []string{other}

	before, errBefore := w.fingerprint(t.Context(), p)
	errWrite := os.WriteFile(ws+"/script", nil, 0o644)
	after, errAfter := w.fingerprint(t.Context(), p)
	if err := errors.Join(errBefore, errWrite, errAfter); err != nil || before == after {
		t.Errorf("the fingerprint went from %q to %q: %v", before, after, err)
	}
	if why := w.gitPrograms(p); why != "the repository's git settings name a program" {
		t.Errorf("git in the next readable directory: %q", why)
	}
}
