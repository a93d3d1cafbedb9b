package sandbox

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	airlockv1 "github.com/airlock/airlock/proto/airlock/v1"
)

func TestJobsShareNothing(t *testing.T) {
	t.Setenv("WORKER_SECRET", "leaked")
	bothLanes(t, func(t *testing.T, w *world) {
		w.check(w.run(Job{Env: []string{"MARK=leaked"}, Script: `set -e
			for d in . ~ /tmp /dev/shm /run/airlock; do echo leaked >$d/mark; done
			for d in / /dev /etc /usr /run /dev/pts; do touch $d/mark 2>/dev/null && echo wrote $d; done
			chmod +t /dev /dev/pts /etc 2>/dev/null || :
			ipcmk -M 4096 >/dev/null; setsid sleep 1000 &`}), "")
		r := w.prints(`cat {.,~,/tmp,/dev/shm,/run/airlock}/mark ~/private 2>/dev/null; env | grep leaked
			ipcs -m | grep 0x; grep -ls 'slee[p]' /proc/[0-9]*/comm; ls -A ~; find /dev /dev/pts /etc -maxdepth 0 -perm -1000`, "")
		if r.Cold {
			t.Error("the second job had another sandbox, so this shows nothing")
		}
		w.prints(`grep -E '^Cap(Inh|Prm|Eff|Bnd)' /proc/self/status | cut -f2 | uniq; hostname; id -u`, fmt.Sprintf("0000000000000000\nairlock\n%d\n", os.Geteuid()))
		w.fails("cat /proc/1/environ", "cat /proc/1/maps", "ls /proc/1/root/", "ls /airlock", "cat /etc/shadow", "ls "+w.dir+"/airlock")
		w.prints("kill -KILL 1; kill -STOP 1; sleep 0.05; echo alive", "alive\n")
		if w.spec.Lane == airlockv1.LaneNamespace {
			w.prints("grep -c ' /dev/null [a-z]* ro' /proc/mounts", "1\n") // it is the host's own
		}
		w.prints("grep -c ' /proc proc ro' /proc/mounts", "1\n")
	})
}

func TestJobSeesTheHostAsItIsNow(t *testing.T) {
	bothLanes(t, func(t *testing.T, w *world) {
		docs := w.dir + "/docs"
		w.spec.Read = []string{docs, w.dir + "/single"}
		w.spec.Deny = append(w.spec.Deny, w.ws+"/d/key")
		const show = "cat a.txt d/new ../docs/f ../single 2>/dev/null; :"
		w.prints(show, "a\n")
		for _, text := range []string{"1", "22"} {
			for _, name := range []string{w.ws + "/a.txt", w.ws + "/d/new", docs + "/f", w.dir + "/single"} {
				w.write(name+".tmp", text)
				w.must(os.Rename(name+".tmp", name))
			}
			w.prints(show, strings.Repeat(text, 4))
		}
		w.must(os.RemoveAll(w.ws + "/d"))
		w.write(w.ws+"/d/new", "3")
		w.write(w.ws+"/d/key", "secret")
		w.write(docs+"/f", "4")
		if w.prints("cat d/key d/new ../docs/f; :", "34").Cold {
			t.Error("a change within the mounts cost the sandbox")
		}
		w.must(os.RemoveAll(w.ws))
		w.write(w.ws+"/only", "")
		w.prints("ls", "only\n")
	})
}

func TestReadWriteAndDeny(t *testing.T) {
	bothLanes(t, func(t *testing.T, w *world) {
		w.gitInit()
		for _, name := range []string{"ws/conf/key", "ws/conf/open", "ws/.env", "home/Downloads/f", "home/Downloads/keys/key", "home/.ssh/key", "one/file", "one/key"} {
			w.write(w.dir+"/"+name, name[strings.LastIndex(name, "/")+1:]+"\n")
		}
		w.must(errors.Join(os.Symlink("conf/key", w.ws+"/alias"), os.Symlink(w.home, w.dir+"/via"), os.Symlink(w.home, w.ws+"/planted")))
		downloads, archive := w.dir+"/via/Downloads", w.home+"/Downloads/archive/2026"
		w.spec.Read = []string{downloads, w.ws + "/planted", w.dir + "/missing"}
		w.spec.Write = append(w.spec.Write, archive, w.ws+"/conf", w.dir+"/one/file")
		w.spec.Deny = append(w.spec.Deny, w.ws+"/d", w.ws+"/alias", w.ws+"/.env", downloads+"/keys", w.home+"/.ssh", w.ws+"/later/key")
		if got, want := Roots(w.spec.Write), []string{w.ws, archive, w.dir + "/one"}; !slices.Equal(got, want) {
			t.Errorf("roots %q, want %q", got, want)
		}

		w.prints("cat conf/open ~/Downloads/f ../via/Downloads/f ../one/*", "open\nf\nf\nfile\n")
		r := w.prints("cp ~/Downloads/f ~/Downloads/archive/2026; echo x >>../one/file; echo x >conf/new", "")
		w.changed(r, archive, "f")
		w.changed(r, w.dir+"/one", "file")
		w.changed(r, w.ws, "conf/", "conf/new")

		w.blocked(w.fails("echo x >d/f"), "filesystem", "deny "+w.ws+"/d")
		w.blocked(w.fails("cat ~/.ssh/key"), "filesystem", "deny "+w.home+"/.ssh")
		w.blocked(w.fails("rm ~/Downloads/f"), "filesystem", "not writable")
		w.fails("ls d", "cat d/old", "cat conf/key", "cat alias", "cat .env", "echo x >.env", "rm .env", "chmod 700 d", "mv d e", "ln .env l",
			"cat ~/Downloads/keys/key", "echo x >~/.ssh/f", "cat planted/private", "chmod 600 ~/Downloads/f", "echo x >~/Downloads/archive/f")

		r = w.prints("mv conf moved 2>/dev/null; cat {moved,conf}/key 2>/dev/null; :", "")
		if slices.ContainsFunc(r.uppers[w.ws], func(e string) bool { return strings.HasSuffix(e, "key") || e == "-conf" }) {
			t.Errorf("moving the parent left %q", r.uppers[w.ws])
		}
		w.prints("git status --porcelain -uall 2>/dev/null | grep -v d/old", "?? alias\n?? conf/open\n?? planted\n")

		// A denied path that the host makes while the job runs.
		printed, done := make(signal, 1), make(chan result)
		go func() {
			r, err := w.try(t.Context(), Job{Script: "echo; until [ -e go ] || ls | grep -qx go; do sleep 0.02; done; cat later/key", Stdout: printed})
			if err != nil {
				t.Error(err)
			}
			done <- r
		}()
		<-printed
		w.write(w.ws+"/later/key", "secret")
		w.write(w.ws+"/go", "")
		if r := <-done; r.ExitCode != 1 {
			t.Errorf("read a denied file that appeared later: %+v", r)
		}
	})
}

func TestWorkspaceHoldsHomeAndState(t *testing.T) {
	bothLanes(t, func(t *testing.T, w *world) {
		w.write(w.state+"/held/ws/a.txt", "held\n")
		w.spec.Write = []string{w.dir}
		r := w.run(Job{Script: "ls ..; cat a.txt ~/private; ls ../airlock; echo x >~/f", Deltas: map[string]string{w.dir: w.state + "/held"}})
		w.changed(w.check(r, "home\nws\nheld\nof the real home\n"), w.dir, "home/", "home/f")

		w.spec.Write, w.spec.Read = nil, []string{w.dir}
		w.prints("ls ..; touch ~/f 2>/dev/null || echo read-only", "home\nws\nread-only\n")
		w.spec.Write, w.spec.Read = []string{w.home}, nil
		w.changed(w.run(Job{Script: "rm private", Cwd: w.home}), w.home, "-private")
		w.spec.Write = []string{resolveAll(os.TempDir())}
		if r := w.prints("rm a.txt; ls ..", "home\nws\n"); !slices.Contains(r.uppers[w.spec.Write[0]], "-"+relative(w.ws, w.spec.Write[0])+"/a.txt") {
			t.Errorf("with the temporary directory as the workspace: %q", r.uppers)
		}
		w.spec.Write, w.spec.Read = []string{w.ws}, []string{"/"}
		w.prints("test -d /var && test -f /etc/shells && mktemp >/dev/null && cat a.txt", "a\n")
	})
}

func TestDeltasAndPrivateMounts(t *testing.T) {
	bothLanes(t, func(t *testing.T, w *world) {
		held := w.state + "/held, with:signs"
		job := Job{
			Script:  "find . ~ /workspace -type f | sort | xargs cat; cat /tmp/x 2>/dev/null; :",
			Deltas:  map[string]string{w.ws: held},
			Private: map[string]string{w.home: w.state + "/cache", "/tmp": w.state + "/tmp", "/workspace": ""},
		}
		w.check(w.run(job), "a\nold\n")
		w.write(held+"/d/new", "new\n")
		w.write(w.state+"/cache/c", "cached\n")
		w.write(w.state+"/tmp/x", "kept\n")
		w.must(errors.Join(unix.Mknod(held+"/a.txt", unix.S_IFCHR, 0), unix.Setxattr(held+"/d", "user.overlay.opaque", []byte("y"), 0)))
		if r := w.check(w.run(job), "new\ncached\nkept\n"); len(r.uppers) != 0 || r.Cold {
			t.Errorf("%+v", r)
		}
		w.write(held+"/d/new", "newer\n")
		w.must(os.Remove(held + "/a.txt"))
		w.check(w.run(job), "a\nnewer\ncached\nkept\n")

		job.Script = "rm d/new /tmp/x; touch ~/more /workspace/f"
		r := w.run(job)
		w.changed(r, w.ws, "d/", "-d/new")
		w.changed(r, "/tmp", "-x")
		w.changed(r, w.home, "more")
		w.changed(r, "/workspace")

		w.must(os.Symlink("cache/..", w.state+"/link"))
		w.check(w.run(Job{Script: "ls", Deltas: map[string]string{w.ws: w.state + "/link/cache"}}), "a.txt\nd\n")
	})
}

func TestHostSocketsAreOutOfReach(t *testing.T) {
	bothLanes(t, func(t *testing.T, w *world) {
		w.write(w.dir+"/ro/f", "")
		var listeners []*net.UnixListener
		var fifos []int
		for _, dir := range []string{w.ws, w.dir + "/ro", w.home} {
			t.Chdir(dir) // the whole path may be too long for a socket
			l, err := net.ListenUnix("unix", &net.UnixAddr{Name: "sock"})
			w.must(errors.Join(err, unix.Mkfifo("fifo", 0o666)))
			l.SetUnlinkOnClose(false)
			fifo, err := unix.Open("fifo", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
			w.must(err)
			defer func() { w.must(errors.Join(l.Close(), unix.Close(fifo))) }()
			listeners, fifos = append(listeners, l), append(fifos, fifo)
		}
		w.spec.Read = []string{w.dir + "/ro", w.home + "/sock", w.home + "/fifo"}
		w.check(w.run(Job{Argv: []string{"perl", "-MIO::Socket::UNIX", "-MFcntl", "-e", `
			for (@ARGV) {
				chdir or die;
				print "connected in $_\n" if IO::Socket::UNIX->new(Peer => "sock");
				if (sysopen my $f, "fifo", O_RDWR | O_NONBLOCK) { syswrite $f, "x" }
			}
			chdir "/tmp";
			my $own = IO::Socket::UNIX->new(Local => "own", Listen => 1);
			print "own\n" if IO::Socket::UNIX->new(Peer => "own");`, w.ws, w.dir + "/ro", w.home}}), "own\n")
		for i, l := range listeners {
			w.must(l.SetDeadline(time.Now().Add(10 * time.Millisecond)))
			if _, err := l.Accept(); !errors.Is(err, os.ErrDeadlineExceeded) {
				t.Errorf("socket %d: %v", i, err)
			}
			if n, _ := unix.Read(fifos[i], make([]byte, 1)); n > 0 {
				t.Errorf("FIFO %d was written to", i)
			}
		}
	})
}
