//go:build install && linux

package deploy_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

const (
	module = "github.com/airlock/airlock"
	// nobody stands in for an ordinary user when the tests run as root.
	nobody = 65534
)

// newcomer is an ordinary user with an empty home, outside the checkout.
type newcomer struct {
	t         *testing.T
	dir, home string
	uid       int
	env       []string
}

func newNewcomer(t *testing.T) *newcomer {
	dir, err := os.MkdirTemp("", "airlock-install-")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	u := &newcomer{t: t, dir: dir, home: filepath.Join(dir, "home"), uid: os.Geteuid()}
	if u.uid == 0 {
		u.uid = nobody
	}
	must(t, os.Mkdir(u.home, 0o700))
	// Proxies and certificates stay; whatever points at the real user's files goes.
	u.env = slices.DeleteFunc(os.Environ(), func(v string) bool {
		return slices.ContainsFunc([]string{"AIRLOCK_", "XDG_", "GOPATH=", "GOROOT=", "GOBIN=", "GOENV=", "GOTOOLCHAIN=", "TMPDIR="},
			func(prefix string) bool { return strings.HasPrefix(v, prefix) })
	})
	cache := u.clientCache()
	u.env = append(u.env, "HOME="+u.home, "npm_config_cache="+cache+"/npm", "GOMODCACHE="+cache+"/mod", "GOCACHE="+cache+"/build", "GOFLAGS=-modcacherw")
	return u
}

// clientCache keeps npm's and Go's own caches between runs. Airlock's starts empty each time.
func (u *newcomer) clientCache() string {
	dir := fmt.Sprintf("/var/tmp/airlock-install-test-%d", u.uid)
	if os.Mkdir(dir, 0o700) == nil {
		must(u.t, os.Lchown(dir, u.uid, -1))
	}
	if info, err := os.Lstat(dir); err != nil || !info.IsDir() || int(info.Sys().(*syscall.Stat_t).Uid) != u.uid {
		u.t.Fatalf("%s is not a directory of user %d (%v); remove it", dir, u.uid, err)
	}
	return dir
}

// output runs a step of the preparation as the tests' own user.
func output(t *testing.T, dir string, env []string, argv ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.Dir, cmd.Stderr = dir, t.Output()
	cmd.Env = append(cmd.Environ(), env...)
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%q: %v", argv, err)
	}
	return strings.TrimSpace(string(out))
}

func (u *newcomer) run(dir string, argv ...string) (stdout []byte, code int) {
	ctx, cancel := context.WithTimeout(context.Background(), 15*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir, cmd.Env, cmd.Stderr, cmd.WaitDelay = dir, u.env, u.t.Output(), time.Second
	if os.Geteuid() != u.uid {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(u.uid), Gid: uint32(u.uid)}}
	}
	stdout, err := cmd.Output()
	if exit := new(exec.ExitError); err != nil && !errors.As(err, &exit) {
		u.t.Fatalf("%q: %v", argv, err)
	}
	return stdout, cmd.ProcessState.ExitCode()
}

// deleteUnderGVisor has the installed program set everything up and hold a deletion.
func (u *newcomer) deleteUnderGVisor(airlock string) {
	t, work := u.t, filepath.Join(u.dir, "work")
	decoy := filepath.Join(work, "old_project", "notes.txt")
	must(t, os.MkdirAll(filepath.Dir(decoy), 0o755))
	must(t, os.WriteFile(decoy, []byte("decoy\n"), 0o644))
	must(t, filepath.WalkDir(u.dir, func(path string, _ fs.DirEntry, err error) error {
		return errors.Join(err, os.Lchown(path, u.uid, -1))
	}))
	t.Cleanup(func() {
		if _, code := u.run(work, airlock, "down"); code != 0 || t.Failed() {
			log, _ := os.ReadFile(filepath.Join(u.home, ".local/state/airlock/airlock.log"))
			t.Errorf("down exited with %d; the stack's log:\n%s", code, log)
		}
	})

	// A harmless write must stay inside before anything is deleted.
	out, _ := u.run(work, airlock, "run", "--json", "--", "touch probe")
	if _, err := os.Stat(filepath.Join(work, "probe")); err == nil || !bytes.Contains(out, []byte(`"change_status":"held"`)) {
		t.Fatalf("the probe was not held (%v): %s", err, out)
	}

	out, code := u.run(work, airlock, "run", "--json", "--", "rm -rf old_project && cat /proc/version")
	var result struct {
		Status, Lane, Stdout string
		Verdict              struct{ Label string }
		Impact               struct {
			Deleted int `json:"files_deleted"`
		}
	}
	if err := json.Unmarshal(out, &result); err != nil || code != 75 || result.Status != "awaiting_approval" || result.Lane != "gvisor" ||
		result.Verdict.Label != "dangerous" || result.Impact.Deleted != 1 || !strings.Contains(result.Stdout, "gvisor") {
		t.Errorf("exit code %d, %v: %s", code, err, out)
	}
	if got := read(t, decoy); string(got) != "decoy\n" {
		t.Errorf("the real file now holds %q", got)
	}
}

func TestInstallFromArchive(t *testing.T) {
	u := newNewcomer(t)
	archive, deb, _ := strings.Cut(output(t, "..", nil, "go", "run", "./deploy/internal/release", "-version=v0.0.0-test", "-quick", "-dist="+t.TempDir()), "\n")
	output(t, filepath.Dir(archive), nil, "sha256sum", "--check", archive+".sha256", deb+".sha256")
	if listed := output(t, "", nil, "dpkg-deb", "--contents", deb); !strings.Contains(listed, "./usr/bin/airlock -> /opt/airlock/airlock") {
		t.Errorf("the package holds:\n%s", listed)
	}
	installed := filepath.Join(u.dir, "airlock")
	must(t, os.Mkdir(installed, 0o755))
	output(t, installed, nil, "tar", "--extract", "--strip-components=1", "--file", archive)
	for _, licence := range []string{"gvisor.dev/gvisor@*/LICENSE", "debian/bubblewrap_*/copyright", "debian/redis_*/copyright", "onnxruntime.txt", "chdb.txt"} {
		if found, _ := filepath.Glob(installed + "/licenses/" + licence); len(found) != 1 {
			t.Errorf("%s: %q", licence, found)
		}
	}
	for _, name := range []string{"alerts.yaml", "grafana.json"} {
		_, err := os.Stat(filepath.Join(installed, "deploy", name))
		must(t, err)
	}

	// With nothing else on PATH, no runtime can be fetched, built or taken from the system.
	bin := filepath.Join(u.dir, "bin")
	must(t, os.Mkdir(bin, 0o755))
	must(t, os.Symlink(filepath.Join(installed, "airlock"), filepath.Join(bin, "airlock")))
	u.env = append(u.env, "PATH="+bin)
	u.deleteUnderGVisor(filepath.Join(bin, "airlock"))
}

func TestInstallWithGo(t *testing.T) {
	u := newNewcomer(t)
	// The working tree as it is now, as the one commit of a repository that stands in for the module's.
	repo := filepath.Join(u.dir, "airlock.git")
	output(t, "", nil, "git", "init", "--quiet", "--bare", repo)
	git := []string{"GIT_DIR=" + repo, "GIT_WORK_TREE=."}
	for _, who := range []string{"GIT_AUTHOR", "GIT_COMMITTER"} {
		git = append(git, who+"_NAME=test", who+"_EMAIL=test@example.invalid", who+"_DATE=2020-01-01T00:00:00Z")
	}
	output(t, "..", git, "git", "add", "--all")
	output(t, "..", git, "git", "commit", "--quiet", "--no-gpg-sign", "--no-verify", "--message=test")
	commit := output(t, "..", git, "git", "rev-parse", "HEAD")
	local := []string{
		"GOPRIVATE=" + filepath.Dir(module), "GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url.file://" + repo + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
	}
	// Only airlock is installed: the newcomer's first run has to build the guest and gVisor.
	bin := filepath.Join(u.dir, "bin")
	output(t, u.dir, append(local, "GOBIN="+bin), "go", "install", module+"/cmd/airlock@"+commit)
	u.env = append(u.env, local...)
	u.deleteUnderGVisor(filepath.Join(bin, "airlock"))
}
