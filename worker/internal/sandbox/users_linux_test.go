package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	airlockv1 "github.com/airlock/airlock/proto/airlock/v1"
)

const otherUser = 54321

// The whole suite runs as whoever runs it. Root runs a part again as an ordinary user, and tries what only root can.
func TestOtherUsers(t *testing.T) {
	if os.Geteuid() != 0 {
		bothLanes(t, func(t *testing.T, w *world) {
			w.prints("whoami; stat -c %U a.txt; mkdir -m 0 /tmp/locked", me().name+"\n"+me().name+"\n")
			ids := fmt.Sprintf("%d:%d\n", os.Geteuid(), os.Getegid())
			w.prints("echo $(id -u):$(id -g); cp -p /usr/bin/true t; stat -c %u:%g t a.txt . ~", strings.Repeat(ids, 5))
			w.prints("grep -E '^Cap(Inh|Prm|Eff|Bnd|Amb)' /proc/self/status | grep -cv '0000000000000000$' || true", "0\n")
			groups, err := exec.Command("id", "-G").Output()
			w.must(err)
			w.prints("id -G", string(groups))
			filesOfAnotherGroup(w)
		})
		return
	}
	t.Run("ordinary", asOrdinaryUser)
	t.Run("owners", func(t *testing.T) { bothLanes(t, filesOfOtherOwners) })
	t.Run("mounts", mountsBeneathListedPaths)
}

func filesOfAnotherGroup(w *world) {
	for _, group := range me().groups {
		w.must(errors.Join(os.Chown(w.ws+"/d", -1, int(group)), os.Chown(w.ws+"/d/old", -1, int(group))))
		r, err := w.try(w.t.Context(), Job{Script: "echo x >>d/old && echo y >d/new"})
		w.must(err)
		if r.ExitCode != 0 {
			w.t.Errorf("in group %d: %s", group, r.stderr)
		}
		w.changed(r, w.ws, "d/", "d/new", "d/old")
	}
}

func asOrdinaryUser(t *testing.T) {
	dir, err := os.MkdirTemp("", "user")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	c := testConfig(t, "")
	self, err := os.Executable()
	for name, from := range map[string]string{
		"test": self, "runsc": c.Runsc, "gvisor-bin": filepath.Dir(c.Runsc) + "/gvisor-bin", "bwrap": c.Bwrap, "guest": c.Guest,
	} {
		err = errors.Join(err, exec.Command("cp", "-rL", "--no-preserve=mode", from, dir+"/"+name).Run())
	}
	if err = errors.Join(err, exec.Command("chmod", "-R", "755", dir).Run(), os.Chown(dir, otherUser, otherUser)); err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), dir+"/test", "-test.timeout=8m",
		"-test.run=^Test(OtherUsers|Image|JobsShareNothing|ReadWriteAndDeny|DeltasAndPrivateMounts|HostSockets|Renam|Limits|Activity|KilledWorker)")
	cmd.Dir, cmd.Env = dir, []string{"PATH=/usr/bin:/bin", "TMPDIR=" + dir, programsVariable + "=" + dir}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: otherUser, Gid: otherUser, Groups: []uint32{otherUser, otherUser + 1}}}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}

func filesOfOtherOwners(t *testing.T, w *world) {
	w.gitInit()
	w.write(w.ws+"/key", "secret")
	w.write(w.ws+"/keys/key", "secret")
	w.spec.Deny = append(w.spec.Deny, w.ws+"/key", w.ws+"/keys")
	w.must(os.Chown(w.ws+"/d/old", otherUser, otherUser))
	w.changed(w.prints("echo x >>d/old; chmod 600 d/old; stat -c %u d/old", strconv.Itoa(otherUser)+"\n"), w.ws, "d/", "d/old")
	w.must(filepath.WalkDir(w.ws, func(name string, _ fs.DirEntry, err error) error {
		return errors.Join(err, os.Chown(name, otherUser, otherUser))
	}))
	w.prints("echo x >>a.txt; rm -r d; git status --porcelain; git commit -qam x", " M a.txt\n D d/old\n")
	w.fails("cat key", "cat keys/key", "echo x >key", "echo x >keys/f", "cat /proc/1/environ", "ls /proc/1/root/", "touch /usr/f")
}

func mountsBeneathListedPaths(t *testing.T) {
	const inside = "AIRLOCK_TEST_OWN_MOUNTS"
	if os.Getenv(inside) == "" {
		cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.timeout=5m", "-test.run=^"+t.Name()+"$")
		cmd.Env, cmd.SysProcAttr = append(os.Environ(), inside+"=1"), &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS}
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("%v\n%s", err, out)
		}
		return
	}
	bothLanes(t, func(t *testing.T, w *world) {
		point := w.ws + "/d/with space"
		w.must(errors.Join(os.Mkdir(point, 0o755), unix.Mount("tmpfs", point, "tmpfs", 0, ""), os.Symlink("a.txt", w.ws+"/link")))
		defer func() { w.must(unix.Unmount(point, unix.MNT_DETACH)) }()
		w.write(point+"/f", "mounted\n")
		w.spec.Read, w.spec.Write = w.spec.Write, nil
		w.spec.Deny = append(w.spec.Deny, w.ws+"/d/old")
		if r := w.prints("cat link d/*/f; cat d/old; ! touch f && ! touch d/*/f", "a\nmounted\n"); r.Lane != w.spec.Lane {
			t.Errorf("ran in %s", r.Lane)
		}
		w.spec.Read, w.spec.Write = nil, w.spec.Read
		r := w.prints("rm d/*/f", "")
		if r.Lane != airlockv1.LaneGVisor || !strings.HasSuffix(strings.Join(r.uppers[w.ws], " "), "-d/with space/f") {
			t.Errorf("%+v", r)
		}
	})
}
