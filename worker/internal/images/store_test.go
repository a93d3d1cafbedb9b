//go:build linux

package images

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/testkit/testimage"
)

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func describe(archive []byte) *record.Image {
	return &record.Image{Name: "test", Bytes: 8 * block, ArchiveSha256: fmt.Sprintf("%x", sha256.Sum256(archive))}
}

func from(archive []byte) func() (io.Reader, error) {
	return func() (io.Reader, error) { return bytes.NewReader(archive), nil }
}

// forge makes an archive that `image add` would not.
func forge(t *testing.T, entries ...testimage.Entry) []byte {
	data, err := testimage.Tar(entries...)
	encoder, errZstd := zstd.NewWriter(nil)
	ok(t, errors.Join(err, errZstd))
	return encoder.EncodeAll(data, nil)
}

func TestUnpacksOnceAndCollects(t *testing.T) {
	archive, err := os.ReadFile("testdata/archive-v1.tar.zst")
	ok(t, err)
	s, err := Open(t.TempDir())
	ok(t, err)
	var fetches atomic.Int64
	var jobs sync.WaitGroup
	releases, dir := make([]func(), 4), filepath.Join(s.dir, describe(archive).ArchiveSha256)
	for i := range releases {
		jobs.Go(func() {
			got, release, err := s.Hold(t.Context(), describe(archive), func() (io.Reader, error) {
				fetches.Add(1)
				return from(archive)()
			})
			if releases[i] = release; err != nil || got != dir {
				t.Errorf("got %q (%v)", got, err)
			}
		})
	}
	jobs.Wait()
	if t.Failed() || fetches.Load() != 1 {
		t.Fatalf("it was fetched %d times", fetches.Load())
	}
	tool, errTool := os.Stat(dir + "/bin/tool")
	again, errAgain := os.Stat(dir + "/usr/bin/twin")
	hosts, errHosts := os.ReadFile(dir + "/etc/hosts")
	ok(t, errors.Join(errTool, errAgain, errHosts))
	if tool.Mode() != 0o755 || tool.Size() != 5 || !os.SameFile(tool, again) || !bytes.Contains(hosts, []byte("localhost")) {
		t.Errorf("unpacked %v, %v and %q", tool, again, hosts)
	}

	for _, release := range releases {
		ok(t, s.Collect(nil))
		if len(s.Unpacked()) != 1 || s.Spare() != 0 {
			t.Fatal("an image was removed under a job")
		}
		release()
	}
	ok(t, s.Collect(s.Unpacked()))
	if len(s.Unpacked()) != 1 || s.Spare() == 0 {
		t.Fatal("an added image was removed")
	}
	ok(t, s.Collect(nil))
	leftNothing(t, s)
}

func leftNothing(t *testing.T, s *Store) {
	t.Helper()
	if left, err := os.ReadDir(s.temp()); err != nil || len(left)+len(s.Unpacked()) > 0 {
		t.Errorf("left %v and %v (%v)", left, s.Unpacked(), err)
	}
}

func TestForgedArchives(t *testing.T) {
	outside := t.TempDir()
	ok(t, os.WriteFile(outside+"/hosts", []byte("decoy"), 0o644))
	s, err := Open(t.TempDir())
	ok(t, err)
	file, link := testimage.File, testimage.Symlink
	for what, entries := range map[string][]testimage.Entry{
		"a name that climbs":          {file("../x", "")},
		"an absolute name":            {file(outside+"/x", "")},
		"a file beyond a link":        {link("out", outside), file("out/x", "")},
		"a file over a link":          {link("out", outside+"/hosts"), file("out", "")},
		"a directory over a link":     {link("out", outside), testimage.Dir("out")},
		"a hard link out":             {testimage.Hardlink("x", outside+"/hosts")},
		"a hard link beyond a link":   {link("out", outside), testimage.Hardlink("x", "out/hosts")},
		"a device":                    {{Type: tar.TypeChar, Name: "x"}},
		"more than it was added with": {file("x", strings.Repeat("x", 8*block+1))},
	} {
		archive := forge(t, entries...)
		if _, _, err := s.Hold(t.Context(), describe(archive), from(archive)); err == nil {
			t.Errorf("%s was unpacked", what)
		}
		leftNothing(t, s)
	}
	if _, _, err := s.Hold(t.Context(), describe(forge(t, file("x", "1"))), from(forge(t, file("x", "2")))); err == nil || !strings.Contains(err.Error(), "should have") {
		t.Errorf("another archive than the pinned one gave %v", err)
	}
	leftNothing(t, s)

	for _, entries := range [][]testimage.Entry{{link("etc", outside)}, {testimage.Dir("etc"), link("etc/hosts", outside+"/hosts")}} {
		archive := forge(t, append(entries, testimage.Entry{Type: tar.TypeReg, Name: "su", Mode: 0o6755})...)
		dir, _, err := s.Hold(t.Context(), describe(archive), from(archive))
		ok(t, err)
		if info, err := os.Stat(dir + "/su"); err != nil || info.Mode()&(fs.ModeSetuid|fs.ModeSetgid) != 0 {
			t.Errorf("a setuid file became %v (%v)", info, err)
		}
	}
	names, _ := os.ReadDir(outside)
	if decoy, _ := os.ReadFile(outside + "/hosts"); len(names) != 1 || string(decoy) != "decoy" {
		t.Errorf("outside there is now %v, with %q", names, decoy)
	}
}

// Root runs the tests again as an ordinary user.
func TestAsAnOrdinaryUser(t *testing.T) {
	if os.Geteuid() != 0 {
		return
	}
	const user = 54321
	dir, err := os.MkdirTemp("", "user")
	ok(t, err)
	defer func() { _ = os.RemoveAll(dir) }()
	ok(t, errors.Join(exec.Command("cp", "-r", "testdata", dir).Run(), exec.Command("cp", os.Args[0], dir+"/test").Run(), os.Chown(dir, user, user)))
	cmd := exec.CommandContext(t.Context(), dir+"/test")
	cmd.Dir, cmd.Env = dir, []string{"TMPDIR=" + dir}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: user, Gid: user}}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}
