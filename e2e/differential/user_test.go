//go:build linux

package differential_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/runtimes"
	"github.com/airlock/airlock/internal/testkit"
	"github.com/airlock/airlock/internal/testkit/rig"
)

// Only the project "services" has a network.
const agent, onlineAgent = "coder", "online"

// user is an ordinary user with a home of its own and a running stack.
type user struct {
	home, airlock string
	env           []string
	credential    *syscall.Credential
}

func newUser(t *testing.T) *user {
	// Not under /tmp, which jobs have their own of.
	dir, err := os.MkdirTemp("/var/tmp", "airlock-diff-")
	rig.Check(t, err)
	t.Cleanup(func() { _ = exec.Command("sh", "-c", `chmod -R u+w "$0/home"; rm -rf "$0"`, dir).Run() })
	u := &user{home: dir + "/home", airlock: dir + "/bin/airlock"}
	rig.Check(t, errors.Join(os.Chmod(dir, 0o755), os.Mkdir(u.home, 0o700), os.Mkdir(dir+"/bin", 0o755)))
	path := filepath.SplitList(os.Getenv("PATH"))
	if os.Geteuid() == 0 {
		// Debian's games stands in: it has a name, and owns nothing. 4 and 20 are adm and dialout.
		u.credential = &syscall.Credential{Uid: 5, Gid: 60, Groups: []uint32{4, 20, 60}}
		rig.Check(t, os.Chown(u.home, 5, 60))
		path = slices.DeleteFunc(path, func(dir string) bool { return fspath.Within(dir, os.Getenv("HOME")) })
	}
	u.env = append(install(t, dir), "HOME="+u.home, "PATH="+strings.Join(path, ":"), "SHELL=/bin/bash")
	setup, err := os.ReadFile("testdata/home.sh")
	rig.Check(t, err)
	u.must(t, u.home, "bash", "-ec", string(setup))

	services, allowed := startServices(t, dir)
	u.env = append(u.env, services...)
	t.Cleanup(func() { u.must(t, "/", u.airlock, "down") })
	u.must(t, "/", u.airlock, "up", "--detach")
	// The gate is not what is measured here.
	u.must(t, u.home, "bash", "-ec", `"$0" policy preset coding "$1" | sed 's/high: one/high: auto/; s/critical: two/critical: auto/' >p.yaml
		"$0" policy add p.yaml; mkdir probe; cd probe; "$0" run --agent "$1" --dry-run -- touch f; test ! -e f
		"$0" policy preset coding "$2" | sed "s|network: none|network: {allow: [$3]}\n  env: [SERVICE_*]|" >p.yaml; "$0" policy add p.yaml`,
		u.airlock, agent, onlineAgent, allowed)
	// The stack has none of these, so they reach a job only from its caller.
	u.env = append(u.env, "TZ=Asia/Tokyo", "LANG=C.UTF-8", "GOTOOLCHAIN=local", "GIT_EDITOR=true", "SOURCE_DATE_EPOCH=1700000000",
		"GIT_AUTHOR_DATE=2030-01-02T03:04:05Z", "GIT_COMMITTER_DATE=2030-01-02T03:04:05Z", "VIRTUAL_ENV="+u.home+"/envs/work",
		"PATH="+u.home+"/envs/work/bin:"+u.home+"/.agent/vendor:"+strings.Join(path, ":"))
	return u
}

// install puts the program and its runtimes where another user can run them, and returns the variables that name them.
func install(t *testing.T, dir string) (env []string) {
	place := func(from, to string) {
		if out, err := exec.Command("sh", "-c", `cp -rLl "$0" "$1" 2>/dev/null || cp -rLT "$0" "$1"; chmod -R a+rX "$1"`, from, to).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
	}
	binary, paths := testkit.Binary(t), testkit.Runtimes(t)
	paths.Guest = binary + "-guest"
	place(binary, dir+"/bin/airlock")
	place(filepath.Dir(paths.Runsc)+"/gvisor-bin", dir+"/bin/gvisor-bin")
	for _, name := range runtimes.All() {
		file := *name.Field(&paths)
		if !fspath.Within(file, "/usr") {
			place(file, dir+"/bin/"+filepath.Base(file))
			file = dir + "/bin/" + filepath.Base(file)
		}
		env = append(env, "AIRLOCK_RUNTIMES_"+strings.ToUpper(string(name))+"="+file)
	}
	return env
}

// run gives a program one pipe for both streams, as coding agents do.
func (u *user) run(t *testing.T, dir string, argv ...string) (output string, code int) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir, cmd.Env, cmd.WaitDelay, cmd.SysProcAttr = dir, u.env, time.Second, &syscall.SysProcAttr{Credential: u.credential, Setsid: true}
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil {
		t.Fatalf("%q: %v", argv, err)
	}
	return string(out), cmd.ProcessState.ExitCode()
}

func (u *user) must(t *testing.T, dir string, argv ...string) {
	t.Helper()
	if output, code := u.run(t, dir, argv...); code != 0 {
		t.Fatalf("%.200q exits with %d: %s", argv, code, output)
	}
}
