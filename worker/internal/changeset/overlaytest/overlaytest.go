//go:build linux

// Package overlaytest runs file operations on a real overlay, for tests. The
// test binary starts itself again in new user and mount namespaces, so it needs
// no privilege. Every operation goes through an os.Root on the test's directory.
package overlaytest

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/worker/internal/changeset"
	"github.com/airlock/airlock/worker/internal/upper"
)

const roleVar = "AIRLOCK_OVERLAYTEST"

// T is what both testing and rapid offer.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
}

// Check ends the test on an error.
func Check(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Main is a TestMain.
func Main(m *testing.M) {
	syscall.Umask(0o022)
	if os.Getenv(roleVar) != "job" {
		os.Exit(m.Run())
	}
	var job Job
	var result Result
	err := gob.NewDecoder(os.Stdin).Decode(&job)
	if err == nil {
		result, err = job.run()
	}
	if err = errors.Join(err, gob.NewEncoder(os.Stdout).Encode(result)); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	// Unlike os.Exit, this skips the race detector's second of waiting.
	syscall.Exit(0)
}

func self(role string, id int, args ...string) (*exec.Cmd, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	cmd := exec.CommandContext(ctx, "/proc/self/exe", args...)
	cmd.Env = append(os.Environ(), roleVar+"="+role)
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: id, HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: id, HostID: os.Getegid(), Size: 1}},
		AmbientCaps: []uintptr{unix.CAP_SYS_ADMIN},
	}
	return cmd, cancel
}

// AsUser runs the body of a top-level test as an ordinary user, whom file
// permissions bind, but who may call [Tmpfs].
func AsUser(t *testing.T, body func()) {
	t.Helper()
	if os.Getenv(roleVar) == "user" {
		body()
		return
	}
	args := []string{"-test.run=^" + t.Name() + "$", "-test.v"}
	for _, arg := range os.Args[1:] {
		if strings.HasPrefix(arg, "-rapid.") {
			args = append(args, arg)
		}
	}
	cmd, cancel := self("user", 1000, args...)
	defer cancel()
	if out, err := cmd.CombinedOutput(); err != nil || !bytes.Contains(out, []byte("--- PASS: "+t.Name()+" ")) {
		t.Fatalf("as an ordinary user: %v\n%s", err, out)
	}
}

// Dir returns a temporary directory, free of links, that may come to hold read-only ones.
func Dir(t testing.TB) string {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	Check(t, err)
	t.Cleanup(func() { _ = changeset.RemoveAll(dir) })
	return dir
}

// Tmpfs returns a new filesystem with the given mount options. It works within [AsUser].
func Tmpfs(t *testing.T, options string) string {
	dir := Dir(t)
	Check(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "mode=755,"+options))
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
	return dir
}

// Job is a run of operations on an overlay of Delta, if set, over Root.
type Job struct {
	Root, Delta string
	Ops         []Op
	// Plain, if set, is a directory that gets each operation first. One that
	// fails there, or that an overlay is known to do differently, is left out.
	Plain string
	// Direct does the operations to Root itself.
	Direct bool
	// Scratch is set by Run.
	Scratch string
}

// Result is what a job left: its upper directory's stream, its own view, and Plain.
type Result struct {
	Stream      []byte
	View, Plain Snapshot
	// Done has the operations that were not left out.
	Done []Op
}

// RunIn runs a Direct job through launch, which starts this program in a
// sandbox with that environment and input, and returns its output.
func (j Job) RunIn(t T, launch func(env []string, stdin []byte) []byte) (result Result) {
	t.Helper()
	var in bytes.Buffer
	Check(t, gob.NewEncoder(&in).Encode(j))
	Check(t, gob.NewDecoder(bytes.NewReader(launch([]string{roleVar + "=job"}, in.Bytes()))).Decode(&result))
	return result
}

// Run runs the job, free of file permissions.
func (j Job) Run(t T) (result Result) {
	t.Helper()
	var err error
	j.Scratch, err = os.MkdirTemp("", "overlaytest")
	Check(t, err)
	defer func() { _ = os.Remove(j.Scratch) }()
	var in, stderr bytes.Buffer
	Check(t, gob.NewEncoder(&in).Encode(j))
	cmd, cancel := self("job", 0)
	defer cancel()
	cmd.Stdin, cmd.Stderr = &in, &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("run a job in user and mount namespaces: %v: %s", err, &stderr)
	}
	Check(t, gob.NewDecoder(bytes.NewReader(out)).Decode(&result))
	return result
}

// Do does operations straight to dir, free of file permissions, and returns what is there afterwards.
func Do(t T, dir string, ops ...Op) Snapshot {
	t.Helper()
	if os.Geteuid() == 0 {
		result, err := Job{Root: dir, Ops: ops, Direct: true}.run()
		Check(t, err)
		return result.View
	}
	if len(ops) == 0 {
		if s, err := Take(rawDir(dir), "."); err == nil {
			return s
		}
	}
	return Job{Root: dir, Ops: ops, Direct: true}.Run(t).View
}

func (j Job) mount() (merged, upperDir string, err error) {
	escape := strings.NewReplacer(`\`, `\\`, ",", `\,`, ":", `\:`).Replace
	merged, upperDir, work, lower := j.Scratch+"/merged", j.Scratch+"/upper", j.Scratch+"/work", escape(j.Root)
	top := j.Root
	if j.Delta != "" {
		top, lower = j.Delta, escape(j.Delta)+":"+lower
	}
	info, err := os.Stat(top)
	if err != nil {
		return "", "", err
	}
	// Since Linux 6.6 a tmpfs holds the attributes of an upper directory; before that the disk must.
	if err := unix.Mount("tmpfs", j.Scratch, "tmpfs", 0, ""); err == nil && unix.Setxattr(j.Scratch, "user.probe", nil, 0) != nil {
		_ = unix.Unmount(j.Scratch, 0)
	}
	return merged, upperDir, errors.Join(
		os.Mkdir(merged, 0o700), os.Mkdir(upperDir, 0o700), os.Mkdir(work, 0o700), os.Chmod(upperDir, info.Mode()),
		unix.Mount("overlay", merged, "overlay", 0, "userxattr,volatile,lowerdir="+lower+",upperdir="+upperDir+",workdir="+work))
}

func (j Job) run() (result Result, err error) {
	dir, upperDir := j.Root, ""
	if !j.Direct {
		if dir, upperDir, err = j.mount(); err != nil {
			return result, err
		}
		defer func() {
			err = errors.Join(err, unix.Unmount(dir, unix.MNT_DETACH), os.Remove(dir), os.RemoveAll(upperDir), os.RemoveAll(j.Scratch+"/work"))
		}()
	}
	linked := map[uint64]bool{}
	for _, op := range j.Ops {
		if j.Plain != "" && (!op.faithful(j.Plain, linked) || op.do(j.Plain) != nil) {
			continue
		}
		if result.Done = append(result.Done, op); dir == j.Plain {
			continue
		}
		if err := op.do(dir); err != nil {
			return result, fmt.Errorf("%+v: %w", op, err)
		}
	}
	if result.View, err = Take(rawDir(dir), "."); err == nil && j.Plain != "" {
		result.Plain, err = Take(rawDir(j.Plain), ".")
	}
	if err == nil && !j.Direct {
		var stream bytes.Buffer
		err = upper.Write(&stream, upperDir)
		result.Stream = stream.Bytes()
	}
	return result, err
}

// Entry is one path of a Snapshot.
type Entry struct {
	Mode  fs.FileMode
	MTime int64
	// Content is a link's target, a short file's bytes, or a longer one's hash.
	Content string
	// SameAs is the first path that is the same file.
	SameAs string
}

// Snapshot is a tree, by relative path.
type Snapshot map[string]Entry

// rawDir is os.DirFS for names that need not be UTF-8.
type rawDir string

func (d rawDir) Open(name string) (fs.File, error)    { return os.Open(string(d) + "/" + name) }
func (d rawDir) ReadLink(name string) (string, error) { return os.Readlink(string(d) + "/" + name) }
func (d rawDir) Lstat(name string) (fs.FileInfo, error) {
	return os.Lstat(string(d) + "/" + name)
}

// Look describes a directory that this process can read.
func Look(t T, dir string) Snapshot {
	t.Helper()
	s, err := Take(rawDir(dir), ".")
	Check(t, err)
	return s
}

// Take describes the tree at top in fsys.
func Take(fsys fs.FS, top string) (Snapshot, error) {
	s, inodes := Snapshot{}, map[[2]uint64]string{}
	return s, fs.WalkDir(fsys, top, func(p string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := fs.Lstat(fsys, p)
		if err != nil {
			return err
		}
		rel, _ := filepath.Rel(top, p)
		e := Entry{Mode: info.Mode(), MTime: info.ModTime().UnixNano()}
		if info.Mode().Type() == fs.ModeSymlink {
			e.Content, err = fs.ReadLink(fsys, p)
		} else if info.Mode().IsRegular() {
			var data []byte
			if data, err = fs.ReadFile(fsys, p); len(data) > 64 {
				data = fmt.Appendf(nil, "%x", sha256.Sum256(data))
			}
			e.Content = string(data)
			if st, ok := info.Sys().(*syscall.Stat_t); ok {
				id := [2]uint64{st.Dev, st.Ino}
				if e.SameAs = inodes[id]; e.SameAs == "" {
					inodes[id] = rel
				}
			}
		}
		s[rel] = e
		return err
	})
}

// WithoutDirTimes leaves out what depends on when the operations ran.
func (s Snapshot) WithoutDirTimes() Snapshot {
	return s.edit(func(e *Entry) {
		if e.Mode.IsDir() {
			e.MTime = 0
		}
	})
}

// WithoutLinks leaves out which paths are hard links.
func (s Snapshot) WithoutLinks() Snapshot { return s.edit(func(e *Entry) { e.SameAs = "" }) }

func (s Snapshot) edit(change func(*Entry)) Snapshot {
	out := Snapshot{}
	for p, e := range s {
		change(&e)
		out[p] = e
	}
	return out
}

// Equal ends the test unless two snapshots are the same.
func Equal(t T, what string, got, want Snapshot) {
	t.Helper()
	both := maps.Clone(got)
	maps.Copy(both, want)
	for _, p := range slices.Sorted(maps.Keys(both)) {
		g, inGot := got[p]
		if w, inWant := want[p]; g != w || inGot != inWant {
			t.Fatalf("%s: %q is %+v (present: %t), want %+v (present: %t)", what, p, g, inGot, w, inWant)
		}
	}
}
