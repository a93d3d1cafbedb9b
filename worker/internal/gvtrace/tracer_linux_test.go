package gvtrace

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/airlock/airlock/internal/runtimes"
	"github.com/airlock/airlock/internal/testkit"
	"github.com/airlock/airlock/worker/internal/syscalls"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// guestScript stands where the guest does: it is process 1, and runs each line as a filtered job. Both it
// and its child touch files of their own.
const guestScript = `
import ctypes, json, os, struct, sys
libc = ctypes.CDLL(None)
for line in sys.stdin:
    job = json.loads(line)
    if os.fork() == 0:
        os.makedirs("/tmp/own", exist_ok=True); open("/tmp/own/child", "w").close(); os.chdir("/work")
        code = ctypes.create_string_buffer(bytes.fromhex(job["filter"]))
        libc.prctl(38, 1, 0, 0, 0)
        assert libc.prctl(22, 2, struct.pack("HP", len(code) // 8, ctypes.addressof(code)), 0, 0) == 0
        os.dup2(2, 1); os.execve(job["argv"][0], job["argv"], {"PATH": "/usr/bin:/bin", "TOKEN": "hush"})
    status = os.wait()[1]
    open("/tmp/own/parent", "w").close()
    print(status, flush=True)
`

const python = "/usr/bin/python3"

type sandbox struct {
	*Tracer
	in     io.WriteCloser
	out    *bufio.Reader
	stderr string
	wait   func() error

	eventsMu sync.Mutex
	events   []syscalls.Event
}

// boot starts a real gVisor with no network, the host's programs read-only, and nothing else of the host.
func boot(t testing.TB, dir string, flags func([]string) []string) *sandbox {
	s := &sandbox{stderr: filepath.Join(dir, "stderr")}
	root := filepath.Join(dir, "root")
	must(t, os.MkdirAll(filepath.Join(root, "decoy"), 0o755))
	must(t, os.WriteFile(filepath.Join(root, "decoy", "file"), nil, 0o644))
	mounts := []map[string]any{{"destination": "/tmp", "type": "tmpfs"}, {"destination": "/work", "type": "tmpfs"}}
	for _, name := range []string{"/usr", "/bin", "/lib", "/lib64"} {
		if _, err := os.Stat(name); err == nil {
			mounts = append(mounts, map[string]any{"destination": name, "source": name, "type": "bind", "options": []string{"rbind", "ro"}})
		}
	}
	spec, err := json.Marshal(map[string]any{
		"ociVersion": "1.0.0", "root": map[string]any{"path": root, "readonly": true}, "mounts": mounts,
		"process": map[string]any{"args": []string{python, "-c", guestScript}, "cwd": "/"},
	})
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dir, "config.json"), spec, 0o600))
	s.Tracer, err = Open(dir, "/guest", true, func(e syscalls.Event) {
		s.eventsMu.Lock()
		defer s.eventsMu.Unlock()
		s.events = append(s.events, e)
	})
	must(t, err)
	t.Cleanup(s.Close)

	runsc := testkit.Runtimes(t, runtimes.Runsc).Runsc
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	t.Cleanup(cancel)
	args := append(flags(s.Flags()), "--root="+filepath.Join(dir, "state"), "--rootless", "--ignore-cgroups", "--network=none",
		"--gofer-network-namespace=new", "--overlay2=none", "--platform=systrap", "run", "--bundle="+dir, fmt.Sprint("t", time.Now().UnixNano()))
	cmd := exec.CommandContext(ctx, runsc, args...)
	stderr, err := os.Create(s.stderr)
	must(t, err)
	defer func() { must(t, stderr.Close()) }()
	cmd.Stderr = stderr
	s.in, err = cmd.StdinPipe()
	must(t, err)
	out, err := cmd.StdoutPipe()
	must(t, err)
	s.out = bufio.NewReader(out)
	must(t, cmd.Start())
	s.wait = sync.OnceValue(func() error { return errors.Join(s.in.Close(), cmd.Wait()) })
	t.Cleanup(func() { must(t, s.wait()) })
	return s
}

func start(t testing.TB, f syscalls.Filter, s *sandbox, argv ...string) {
	t.Helper()
	program, err := syscalls.Program(f)
	must(t, err)
	code, err := binary.Append(nil, binary.LittleEndian, program)
	must(t, err)
	must(t, json.NewEncoder(s.in).Encode(map[string]any{"filter": fmt.Sprintf("%x", code), "argv": argv}))
	if status, err := s.out.ReadString('\n'); status != "0\n" {
		text, _ := os.ReadFile(s.stderr)
		t.Fatalf("the job ended with %q, %v:\n%s\n%s", status, err, text, s.Warnings())
	}
}

// job runs a program that must succeed, and returns what was reported by the barrier.
func (s *sandbox) job(t testing.TB, f syscalls.Filter, argv ...string) (events []syscalls.Event, dropped int64) {
	t.Helper()
	start(t, f, s, argv...)
	dropped, err := s.Sync()
	must(t, err)
	s.eventsMu.Lock()
	defer s.eventsMu.Unlock()
	events, s.events = s.events, nil
	return events, dropped
}

// brief lists the events outside the system's directories.
func brief(events []syscalls.Event) (out []string) {
	for _, e := range events {
		if e.Kind != syscalls.Open || strings.HasPrefix(e.Target, "/work/") || strings.HasPrefix(e.Target, "/decoy") {
			if !strings.Contains(e.Target, "nscd") && !strings.Contains(e.Target, "__pycache__") && !strings.HasPrefix(e.Target, "/dev/") {
				out = append(out, strings.Join(strings.Fields(fmt.Sprint(e.Kind, " ", e.Target, " ", e.To, " ", int(e.Errno))), " "))
			}
		}
	}
	return out
}

const tryEach = "import ctypes, os, socket, subprocess, threading\nlibc = ctypes.CDLL(None)\n" +
	"def attempt(f, *a):\n    try: f(*a)\n    except OSError: pass\n"

func TestRealSandbox(t *testing.T) {
	s := boot(t, t.TempDir(), slices.Clip)
	expect := func(t *testing.T, f syscalls.Filter, script string, want ...string) []syscalls.Event {
		t.Helper()
		events, dropped := s.job(t, f, python, "-c", tryEach+script)
		if got := brief(events); !slices.Equal(got, append([]string{"exec " + python + " 0"}, want...)) || dropped != 0 {
			t.Errorf("%d dropped\ngot  %q\nwant %q", dropped, got, want)
		}
		return events
	}
	t.Run("files", func(t *testing.T) {
		expect(t, syscalls.Filter{}, `
os.mkdir("d"); d = os.open("d", os.O_RDONLY); os.close(os.open("f", os.O_CREAT | os.O_WRONLY, dir_fd=d))
os.rename("f", "g", src_dir_fd=d); os.rename("g", "h", dst_dir_fd=d); os.chdir("d"); os.chmod("h", 0o600)
os.symlink("h", "l"); os.link("h", "k"); os.truncate("h", 0); os.chown("h", -1, -1); os.mkfifo("p"); os.unlink("l", dir_fd=d)
os.rename("k", 'a, 0x1 ") = 0\n{"msg":"é')
libc.syscall(437, -100, b"h", (ctypes.c_uint64 * 3)(os.O_RDWR), 24)
attempt(os.unlink, "/decoy/file"); attempt(open, "/decoy/file", "w"); attempt(open, "../missing")`,
			"write /work/d 0", "open /work/d 0", "write /work/d/f 0", "write /work/d/f /work/g 0", "write /work/g /work/d/h 0",
			"write /work/d/h 0", "write /work/d/l 0", "write /work/d/k 0", "write /work/d/h 0", "write /work/d/h 0", "write /work/d/p 0",
			"delete /work/d/l 0", `write /work/d/k /work/d/a, 0x1 ") = 0 {"msg":"é 0`, "write /work/d/h 0",
			"delete /decoy/file 30", "write /decoy/file 30", "open /work/missing 2")
	})
	t.Run("network", func(t *testing.T) {
		expect(t, syscalls.Filter{}, `
l = socket.create_server(("127.0.0.1", 8000)); socket.create_connection(("127.0.0.1", 8000)).send(b"x")
u = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM); u.bind(("::1", 8001)); u.sendto(b"x", ("::1", 8001))
x = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM); x.bind("s"); x.sendto(b"x", "s"); attempt(x.connect, "none")`,
			"bind 127.0.0.1:8000 0", "connect 127.0.0.1:8000 0", "bind [::1]:8001 0", "connect [::1]:8001 0",
			"bind /work/s 0", "connect /work/s 0", "connect /work/none 2")
	})
	t.Run("programs", func(t *testing.T) {
		events := expect(t, syscalls.Filter{}, `attempt(os.execv, "none", ["none"]); os.execv("/bin/true", ["true", "a b", "x" * 20000])`,
			"exec /work/none 65535", "exec /bin/true 0")
		last := events[slices.IndexFunc(events, func(e syscalls.Event) bool { return e.Target == "/bin/true" })]
		if want := []string{"true", "a b", strings.Repeat("x", syscalls.MaxArgBytes-7), "…"}; !reflect.DeepEqual(last.Argv, want) {
			t.Errorf("arguments %.20q", last.Argv)
		}
		if strings.Contains(fmt.Sprint(events), "hush") {
			t.Error("an event holds the environment")
		}
	})
	t.Run("refusals", func(t *testing.T) {
		// The arguments are invalid, so neither call could do anything.
		events := expect(t, syscalls.Filter{NoSubprocess: true}, `
libc.mount(0, 0, 0, 0, 0); libc.unshare(0x10000001)
t = threading.Thread(); t.start(); t.join(); attempt(lambda: os.fork() or os._exit(0))`,
			"syscall mount 1", "syscall unshare 1", "syscall clone 1")
		if e := events[len(events)-1]; !e.Fork || e.Errno != syscall.EPERM {
			t.Errorf("the fork is %+v", e)
		}
	})
	t.Run("real work under the strict filter", func(t *testing.T) {
		events, dropped := s.job(t, syscalls.Filter{Strict: true}, "/bin/bash", "-ec", `export HOME=/tmp; mkdir -p /work/r/s; cd r; git init -q
echo a > a; git add a; git -c user.name=a -c user.email=a@example.com commit -qm a; mv a s; python3 -c 'import json, sqlite3'; rm -r s`)
		for _, e := range events {
			if j := syscalls.Judge(e, syscalls.View{Write: []string{"/work"}, Private: []string{"/tmp"}}); j.Blocked && j.Notable {
				t.Errorf("%+v is %+v", e, j)
			}
		}
		if got := brief(events); dropped != 0 || !slices.Contains(got, "write /work/r/a /work/r/s/a 0") || !slices.Contains(got, "delete /work/r/s/a 0") {
			t.Errorf("%d dropped, got %q", dropped, got)
		}
	})
	t.Run("nothing is lost under load", func(t *testing.T) {
		events, dropped := s.job(t, syscalls.Filter{}, python, "-c", tryEach+`
def churn(n):
    for i in range(500): os.mkdir(f"c{n}-{i}"); os.rmdir(f"c{n}-{i}")
for n in range(4): threading.Thread(target=churn, args=(n,)).start()`)
		got := brief(events)
		slices.Sort(got)
		if len(slices.Compact(got)) != 4001 || dropped != 0 {
			t.Errorf("%d events, %d dropped", len(got), dropped)
		}
	})
	t.Run("what gVisor cannot send is counted", func(t *testing.T) {
		events, dropped := s.job(t, syscalls.Filter{}, python, "-c", tryEach+`attempt(open, b"\xff")
os.execve("/usr/bin/touch", ["touch", "after"], {f"V{i}": "x" * 100000 for i in range(4)})`)
		if dropped != 2 || !slices.Equal(brief(events)[1:], []string{"exec /usr/bin/touch 0", "write /work/after 0"}) {
			t.Errorf("%d dropped, got %q", dropped, brief(events))
		}
	})
	must(t, s.wait())
	if _, err := s.Sync(); !errors.Is(err, ErrNoTrace) {
		t.Errorf("after the sandbox ended: %v", err)
	}
}

func TestADirectoryTooDeepForASocket(t *testing.T) {
	dir := filepath.Join(t.TempDir(), strings.Repeat("d", 110))
	if events, _ := boot(t, dir, slices.Clip).job(t, syscalls.Filter{}, "/bin/true"); !slices.Equal(brief(events), []string{"exec /bin/true 0"}) {
		t.Errorf("got %q", brief(events))
	}
}

// BenchmarkTwentyPrograms shows what each stream costs a job.
func BenchmarkTwentyPrograms(b *testing.B) {
	for _, c := range []struct {
		name  string
		flags int
	}{{"untraced", 0}, {"points", 1}, {"points+log", 7}} {
		b.Run(c.name, func(b *testing.B) {
			s := boot(b, b.TempDir(), func(all []string) []string { return all[:c.flags] })
			start(b, syscalls.Filter{}, s, "/bin/true")
			for b.Loop() {
				start(b, syscalls.Filter{}, s, "/bin/bash", "-c", "for i in {1..10}; do touch f; rm f; done")
			}
		})
	}
}
