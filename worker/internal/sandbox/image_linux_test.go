package sandbox

import (
	"archive/tar"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/airlock/airlock/internal/lane"
	"github.com/airlock/airlock/internal/testkit/testimage"
)

func (w *world) layOut(dir string, entries ...testimage.Entry) {
	for _, e := range entries {
		at := filepath.Join(dir, e.Name)
		w.must(os.MkdirAll(filepath.Dir(at), 0o755))
		if e.Type == tar.TypeSymlink {
			w.must(os.Symlink(e.Text, at))
		} else {
			w.must(os.WriteFile(at, []byte(e.Text), os.FileMode(e.Mode)))
		}
	}
}

func TestImage(t *testing.T) {
	w := newWorld(t, lane.GVisor)
	image, delta := w.dir+"/image", w.state+"/root"
	busybox, err := testimage.Busybox()
	w.must(errors.Join(err, os.MkdirAll(delta, 0o755)))
	w.layOut(image, append(busybox, testimage.File("etc/passwd", "root:x:0:0::/:/bin/sh\nguest:x:7:7::/:/bin/sh\n"), testimage.File("etc/group", "guest:x:7:\n"))...)
	w.spec.Image, w.spec.Read, w.spec.Home = Image{Dir: image, Shell: FindShell(image, delta)}, []string{"/usr", "/bin", "/etc"}, "/root"

	// Whoever the worker is, the job has what package managers need, and no more.
	r := w.prints("id -u; stat -c %u /etc a.txt; touch /f new; chown 7:7 /f; su guest -c 'id -u'; ls /usr/bin", "0\n0\n0\n7\nbusybox\n")
	w.changed(r, w.ws, "new")
	if len(r.uppers) != 1 {
		t.Errorf("without a delta the root was collected: %v", r.uppers)
	}
	w.fails("mount -t tmpfs x /etc", "chroot / true", "mknod /null c 1 3", "ls /proc/1/root/", "cat "+w.home+"/private", "ls "+w.dir+"/airlock")
	w.changed(w.run(Job{Script: "rm /etc/group; touch /f", Private: map[string]string{"/": delta}}), "/", "etc/", "-etc/group", "f")

	// Another user owns all of it, and has none of root's rights.
	w.spec.Image.UID, w.spec.Image.GID = 7, 8
	w.changed(w.prints("id -un; stat -c %u:%g /etc a.txt; touch /etc/f new; chown 0 /etc/f 2>&- || echo kept", "guest\n7:8\n7:8\nkept\n"), w.ws, "new")
	if os.Geteuid() == 0 {
		w.must(errors.Join(os.Chown(w.ws+"/d/old", 7, 7), os.Chmod(w.ws+"/d/old", 0o600), os.Chown(w.ws+"/d", otherUser, otherUser), os.Chmod(w.ws+"/d", 0o700)))
		w.changed(w.prints("echo new >>d/old; cat d/old", "old\nnew\n"), w.ws, "d/", "d/old")
	}
	w.spec.Image.UID, w.spec.Image.GID = 0, 0

	// A denied path is shut in the image too, whatever link leads to it.
	w.layOut(image, testimage.File("usr/keys/key", "key"), testimage.File("etc/token", "token"), testimage.Symlink("keys", "usr/keys"))
	w.layOut(delta, testimage.Symlink("keys", "nowhere"))
	w.spec.Deny = append(w.spec.Deny, "/keys", "/etc/token")
	w.check(w.run(Job{Script: "cat /usr/keys/key /etc/token; echo x >/usr/keys/new || echo shut", Private: map[string]string{"/": delta}}), "shut\n")
	w.fails("cat /keys/key", "mv /usr /moved; cat /moved/keys/key", "rm /etc/token")

	// What a session has put in the shell's place must not run before its job.
	w.layOut(delta, testimage.Entry{Type: tar.TypeReg, Name: "bin/bash", Mode: 0o755, Text: "#!/bin/sh\necho \"$2\""})
	w.spec.Image.Shell = FindShell(image, delta)
	for range 2 {
		w.check(w.run(Job{Script: ": the script", Private: map[string]string{"/": delta}}), ": the script\n")
	}

	w.spec.Shell = false
	if r := w.run(Job{Argv: []string{"/bin/sh", "-c", "echo"}}); r.ExitCode != 127 {
		t.Errorf("a hidden shell gave %+v", r)
	}
}

func TestFindShell(t *testing.T) {
	w := &world{t: t}
	link, file := testimage.Symlink, testimage.File("usr/bin/dash", "")
	for _, c := range []struct {
		image, delta []testimage.Entry
		want         string
	}{
		{[]testimage.Entry{file, link("bin", "usr/bin"), link("usr/bin/sh", "../../../bin/dash")}, nil, "/bin/sh"},
		{[]testimage.Entry{file, link("bin", "/usr/bin")}, []testimage.Entry{link("usr/bin/bash", "dash")}, "/bin/bash"},
		{[]testimage.Entry{link("bin", "/usr/bin")}, []testimage.Entry{testimage.File("bin/ls", "")}, ""}, // the host's bash is not the image's
		{[]testimage.Entry{link("bin/sh", "sh")}, nil, ""},
	} {
		image, delta := t.TempDir(), t.TempDir()
		w.layOut(image, c.image...)
		w.layOut(delta, c.delta...)
		if got := FindShell(image, delta); got != c.want {
			t.Errorf("%v under %v: got %q, want %q", c.image, c.delta, got, c.want)
		}
	}
}
