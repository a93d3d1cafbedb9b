package syscalls

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"
)

// TestMain doubles as the job's first process: it installs a filter, sends the listener out on descriptor 3
// and becomes the program.
func TestMain(m *testing.M) {
	spec := os.Getenv("FILTER")
	if spec == "" {
		goleak.VerifyTestMain(m) // exits
	}
	runtime.LockOSThread()
	var f Filter
	check(json.Unmarshal([]byte(spec), &f))
	program, err := Program(f)
	check(err)
	path, err := exec.LookPath(os.Args[1])
	check(err)
	check(unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
	var flags uintptr
	if f.Notify {
		flags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER
	}
	prog := unix.SockFprog{Len: uint16(len(program)), Filter: (*unix.SockFilter)(&program[0])}
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&prog)))
	if errno != 0 {
		check(errno)
	}
	if f.Notify {
		check(unix.Sendmsg(3, []byte{0}, unix.UnixRights(int(fd)), nil, 0))
	}
	check(unix.Close(3))
	check(syscall.Exec(path, os.Args[1:], os.Environ()))
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

type outcome struct {
	output  string
	err     error
	events  []Event
	dropped int64
}

func confine(f Filter, watch bool, dir string, argv ...string) (o outcome) {
	f.Notify = watch
	spec, err := json.Marshal(f)
	check(err)
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	check(err)
	defer func() { check(unix.Close(pair[0])) }()
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	var out strings.Builder
	cmd := exec.CommandContext(ctx, "/proc/self/exe", argv...)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = dir, &out, &out, []*os.File{os.NewFile(uintptr(pair[1]), "")}
	cmd.Env = []string{"FILTER=" + string(spec), "PATH=/usr/local/bin:/usr/bin:/bin", "HOME=" + dir, "TMPDIR=" + dir}
	check(cmd.Start())
	check(cmd.ExtraFiles[0].Close())
	var l *Listener
	if watch {
		control := make([]byte, unix.CmsgSpace(4))
		_, _, _, _, err := unix.Recvmsg(pair[0], make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC)
		check(err)
		fd := int(binary.LittleEndian.Uint32(control[unix.CmsgLen(0):]))
		l, err = Listen(fd, func(Event) {}, func(e Event) { o.events = append(o.events, e) })
		check(err)
	}
	o.err = cmd.Wait()
	if o.output = out.String(); watch {
		o.dropped = l.Close()
	}
	return o
}

const python = "/usr/bin/python3"

// probe makes each call, a name and its arguments, and prints its errno.
func probe(calls ...string) string {
	script := "import ctypes\nc = ctypes.CDLL(None, use_errno=True)\n"
	for _, call := range calls {
		name, args, _ := strings.Cut(call, " ")
		script += fmt.Sprintf("c.syscall(*map(ctypes.c_long, (%d, %s))); print(ctypes.get_errno())\n", Number(name), args)
	}
	return script
}

func refusals(events []Event) (names []string) {
	for _, e := range events {
		if e.Refused {
			names = append(names, e.Target)
		}
	}
	return names
}

func TestRefusedWithAndWithoutAListener(t *testing.T) {
	// Every argument is invalid, so a call that got through would fail with another errno.
	calls := []string{
		"mount 0,0,0,0,0", "unshare 0x10000001", "setns -1,0", "ptrace -1,0,0,0", "bpf -1,0,0", "keyctl -1", "io_uring_enter -1,0,0,0,0,0",
		"perf_event_open 0,0,0,0,-1", "userfaultfd -1", "ioctl -1,0x100005412,0", "socket 40,-1,0", "socket 16,-1,9",
		"clone 0x10010000,0,0,0,0", "seccomp 1,8,0",
	}
	var names []string
	for _, c := range calls {
		names = append(names, strings.Fields(c)[0])
	}
	for _, watch := range []bool{false, true} {
		o := confine(Filter{}, watch, t.TempDir(), python, "-c", probe(append(calls, "clone3 0,0", "memfd_create 0,-1")...))
		if want := strings.Repeat("1\n", len(calls)) + "38\n22\n"; o.err != nil || o.output != want {
			t.Errorf("watch %v: %v, errnos %q, want %q", watch, o.err, o.output, want)
		}
		if got := refusals(o.events); watch && (!slices.Equal(got, names) || slices.ContainsFunc(o.events, func(e Event) bool { return e.Fork })) {
			t.Errorf("reported %v, want %v and no fork", got, names)
		}
	}
	if o := confine(Filter{Strict: true}, false, t.TempDir(), python, "-c", probe("memfd_create 0,-1")); o.output != "1\n" {
		t.Errorf("strict: %v, errno %q", o.err, o.output)
	}
}

func TestRealWorkMeetsNoRefusalAndNoAlarm(t *testing.T) {
	const script = `set -e
git init -q .; echo 'int main(void){return 0;}' > m.c; git add .; git -c user.name=a -c user.email=a@example.com commit -qm m
gcc m.c -o m; ./m; mkdir -p "$PWD/a/b"; tar cf a.tar m.c; tar xf a.tar -C a; cp -a a c; ls -l >/dev/null; find . | sort | wc -l >/dev/null
python3 -c 'import json, ssl, sqlite3, subprocess, asyncio; subprocess.run(["true"]); asyncio.run(asyncio.sleep(0))'; echo ok`
	for _, f := range []Filter{{}, {Strict: true}} {
		dir := t.TempDir()
		o := confine(f, true, dir, "bash", "-c", script)
		if o.err != nil || o.output != "ok\n" || o.dropped != 0 {
			t.Errorf("%+v: %v, %d dropped: %s", f, o.err, o.dropped, o.output)
		}
		for _, e := range o.events {
			if j := Judge(e, View{Write: []string{dir}}); j.Blocked && j.Notable {
				t.Errorf("%+v: %+v is %+v", f, e, j)
			}
		}
	}
}

func TestNoSubprocessLeavesThreads(t *testing.T) {
	const script = `
import os, subprocess, threading
t = threading.Thread(target=print, args=("thread",)); t.start(); t.join()
for start in (lambda: os.fork() or os._exit(0), lambda: subprocess.run(["/bin/true"]), lambda: os.posix_spawn("/bin/true", ["true"], {})):
    try: start()
    except PermissionError: print("refused")
`
	for _, watch := range []bool{false, true} {
		o := confine(Filter{NoSubprocess: true}, watch, t.TempDir(), python, "-c", script)
		if o.output != "thread\nrefused\nrefused\nrefused\n" {
			t.Errorf("watch %v: %v: %s", watch, o.err, o.output)
		}
		if forks := slices.DeleteFunc(o.events, func(e Event) bool { return !e.Fork }); watch && len(forks) < 3 {
			t.Errorf("reported %+v", forks)
		}
	}
}

func TestEvents(t *testing.T) {
	dir := t.TempDir()
	in := func(name string) string { return filepath.Join(dir, name) }
	o := confine(Filter{}, true, dir, python, "-c", `
import os, socket, warnings
os.mkdir("d"); d = os.open("d", os.O_RDONLY)
os.close(os.open("f", os.O_CREAT | os.O_WRONLY, dir_fd=d))
os.rename("f", "d/../g", src_dir_fd=d); os.chmod("g", 0o600); os.symlink("g", "l"); open("l").close()
os.chdir("d"); os.unlink("../g")
u = socket.socket(socket.AF_UNIX); u.bind("s"); u.listen(); socket.socket(socket.AF_UNIX).connect("s")
s = socket.socket(type=socket.SOCK_DGRAM); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1], end="", flush=True)
s.sendto(b"x", s.getsockname())
os.execvpe("true", ["true", "a b", "x" * 20000], {"PATH": ".:/bin"})`)
	if o.err != nil || o.dropped != 0 || o.events[0].Target != python {
		t.Fatalf("%v, %d dropped: %s", o.err, o.dropped, o.output)
	}
	argv := []string{"true", "a b", strings.Repeat("x", MaxArgBytes-7), "…"}
	want := []Event{
		{Kind: Write, Target: in("d")}, {Kind: Open, Target: in("d")}, {Kind: Write, Target: in("d/f")},
		{Kind: Write, Target: in("d/f"), To: in("g")}, {Kind: Write, Target: in("g")}, {Kind: Write, Target: in("l")},
		{Kind: Open, Target: in("l"), Real: in("g")}, {Kind: Delete, Target: in("g")}, {Kind: Bind, Target: in("d/s")},
		{Kind: Connect, Target: in("d/s")}, {Kind: Bind, Target: "127.0.0.1:0"}, {Kind: Connect, Target: "127.0.0.1:" + o.output},
		{Kind: Exec, Target: in("d/true"), Argv: argv, Done: true, Errno: unix.ENOENT}, {Kind: Exec, Target: "/bin/true", Argv: argv, Dir: in("d")},
	}
	var got []Event
	for _, e := range o.events {
		if e.Call = ""; strings.HasPrefix(e.Target, dir+"/") && !strings.Contains(e.Target, "/.") || strings.HasPrefix(e.Target, "127.") || e.Target == "/bin/true" {
			got = append(got, e)
		}
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %.80v\nwant %.80v", got, want)
	}
}

func TestAnUnreadableCallIsCountedAndContinued(t *testing.T) {
	if o := confine(Filter{}, true, t.TempDir(), python, "-c", probe("openat -100,1,0")); o.output != "14\n" || o.dropped != 1 {
		t.Errorf("%v, errno %q, %d dropped", o.err, o.output, o.dropped)
	}
}

func BenchmarkLs(b *testing.B) {
	for _, watch := range []bool{false, true} {
		b.Run(fmt.Sprint("watch=", watch), func(b *testing.B) {
			for b.Loop() {
				if o := confine(Filter{}, watch, "/", "ls"); o.err != nil {
					b.Fatal(o.err)
				}
			}
		})
	}
}

// BenchmarkOpen shows the cost of one watched call.
func BenchmarkOpen(b *testing.B) {
	for _, watch := range []bool{false, true} {
		b.Run(fmt.Sprint("watch=", watch), func(b *testing.B) {
			script := fmt.Sprintf("import os\nfor _ in range(%d): os.close(os.open('/dev/null', 0))", b.N)
			if o := confine(Filter{}, watch, "/", python, "-Sc", script); o.err != nil {
				b.Fatal(o.err)
			}
		})
	}
}
