package e2e_test

import (
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	push "github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/airlock/airlock/internal/testkit/rig"
	"github.com/airlock/airlock/internal/testkit/testimage"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// addImage adds an image from a registry on loopback, which has gone before any job runs. It returns the digest.
func addImage(t *testing.T, r *rig.Rig, as string, env []string, layers ...[]testimage.Entry) string {
	t.Helper()
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	tag, err := name.NewTag(strings.TrimPrefix(server.URL, "http://") + "/test:1")
	rig.Check(t, err)
	image, err := testimage.New(env, layers...)
	rig.Check(t, err)
	rig.Check(t, push.Write(tag, image))
	var added struct{ Digest v1.Hash }
	r.Must(t, "image", "add", as, tag.String(), "--json").JSON(t, &added)
	if want, _ := image.Digest(); added.Digest != want {
		t.Fatalf("added %v, want %v", added.Digest, want)
	}
	return added.Digest.String()
}

func TestImages(t *testing.T) {
	r := rig.AllSafe(t)
	busybox, err := testimage.Busybox()
	rig.Check(t, err)
	bash, err := testimage.Programs("/bin/bash")
	rig.Check(t, err)
	a := r.Agent(t, "", rig.Policy{"sandbox.image": "small", "sandbox.images": []string{"full", "missing"}, "sandbox.filesystem.deny": []string{"d/old"}})
	// Links lie where /tmp, /run and the workspace are mounted.
	own := []testimage.Entry{testimage.File("etc/motd", "hello\n"), testimage.Symlink("tmp", "/airlock"), testimage.Symlink("run", "../../..")}
	digest := addImage(t, r, "small", []string{"PATH=/opt/bin:/bin", "GREETING=hi"}, busybox, own)
	addImage(t, r, "full", nil, busybox, bash)
	prints := func(t *testing.T, q *pb.Request, want string) *pb.Result {
		t.Helper()
		result := a.Send(t, q)
		if result.Stdout != want || result.GetExitCode() != 0 || result.Error != nil || result.Lane != pb.LaneGVisor || len(result.Findings) > 0 {
			t.Fatalf("want %q, got %v", want, result)
		}
		return result
	}
	unpacked := func() []string {
		dirs, _ := filepath.Glob(filepath.Join(r.Config.Worker.RunDir, "*", "images", "*", "bin"))
		return dirs
	}
	marker := "/airlock-test-" + a.Name

	t.Run("the root and the variables are the image's", func(t *testing.T) {
		result := prints(t, &pb.Request{Command: "echo $GREETING $PATH $HOME $(id -un); cat /etc/motd a.txt; ls /usr/bin; touch " + marker + " new"},
			"hi /opt/bin:/bin /root root\nhello\na\nbusybox\n")
		if result.GetImage() != "small" || result.GetImageDigest() != digest || result.Impact.FilesCreated != 1 || result.ChangeStatus != pb.ChangeHeld ||
			!strings.Contains(fmt.Sprint(result.Differences), marker+" in its image") {
			t.Errorf("only the workspace's file should meet the gate: %v", result)
		}
		prints(t, &pb.Request{Command: "test ! -e " + marker}, "")
		if denied := a.Sh(t, "cat d/old"); denied.Stdout != "" || denied.GetExitCode() == 0 {
			t.Errorf("a denied file was read: %v", denied)
		}
		if out := r.With(t, a.As, "run", "--image", "full", "--", "echo ${BASH_VERSINFO:+bash} $GREETING"); out.Stdout != "bash\n" {
			t.Errorf("%+v", out)
		}
		auditPrints(t, r, digest, "audit", "query", "SELECT image_digest FROM jobs WHERE image = 'small' AND id = '"+result.Id+"'")
	})

	t.Run("the policy lists them", func(t *testing.T) {
		for image, code := range map[string]string{"other": pb.CodePolicyDenied, "missing": pb.CodeNotFound, "a/b": pb.CodeInvalidRequest} {
			if result := a.Send(t, &pb.Request{Command: "true", Image: image}); result.GetError().GetCode() != code {
				t.Errorf("%s: %v", image, result)
			}
		}
	})

	for _, image := range []string{"small", "full"} {
		t.Run("a session keeps its root in "+image, func(t *testing.T) {
			in := func(script string) *pb.Request { return &pb.Request{Session: image, Image: image, Command: script} }
			prints(t, in("mkdir -p /usr/local/bin; printf '#!/bin/sh\\necho tool' >/usr/local/bin/tool; chmod +x /usr/local/bin/tool; touch "+marker+
				`; rm /bin/vi /etc/hostname; cd /usr; export PATH=/usr/local/bin:$PATH NOTE="it's
two"`), "")
			dry := in("rm /usr/local/bin/tool")
			dry.DryRun = true
			prints(t, dry, "")
			prints(t, in(`tool; pwd; echo "$NOTE"; test ! -e /bin/vi && test ! -e /etc/hostname && rm -r /etc && mkdir /etc`), "tool\n/usr\nit's\ntwo\n")
			prints(t, in("ls /etc; (until test -e /usr/go; do sleep 0.05; done; echo seen >/usr/answer; sleep 100) >/dev/null 2>&1 &"), "")
			prints(t, in("touch /usr/go; until test -s /usr/answer; do sleep 0.05; done; cat /usr/answer"), "seen\n")
			prints(t, &pb.Request{Session: image + "-2", Image: image, Command: "test -e /bin/vi && test ! -e " + marker}, "")
			if _, err := os.Lstat(marker); err == nil {
				t.Errorf("%s reached the host", marker)
			}
		})
	}

	t.Run("a root keeps nothing of a rejected or harmful job", func(t *testing.T) {
		in := func(script string) *pb.Request { return &pb.Request{Session: "undone", Command: script} }
		const look = "ls /opt /opt/d; cat /opt/f; test -e /bin/vi || echo no vi; test -e /bin/sed || echo no sed"
		prints(t, in("mkdir -p /opt/d; echo 1 >/opt/f; touch /opt/d/x; rm /bin/vi"), "")
		before := a.Send(t, in(look)).Stdout
		held := prints(t, in("echo 2 >/opt/f; rm -r /opt/d /bin/sed; mkdir /opt/d /opt/e; touch /bin/vi held"), "")
		prints(t, in("cat /opt/f; touch /opt/later"), "2\n")
		r.Must(t, "reject", held.Id)
		if after := prints(t, in(look), before); !strings.Contains(fmt.Sprint(after.Differences), held.Id) {
			t.Errorf("%v", after)
		}
		harmful := a.Send(t, in("echo 3 >/opt/f; cat d/old"))
		if after := prints(t, in(look), before); !strings.Contains(fmt.Sprint(after.Differences), harmful.Id) {
			t.Errorf("%v after %v", after, harmful)
		}
		r.Must(t, "approve", prints(t, in("echo 4 >/opt/f; touch approved"), "").Id)
		prints(t, in("cat /opt/f"), "4\n")
	})

	t.Run("USER and WORKDIR", func(t *testing.T) {
		image, err := testimage.New(nil, busybox, []testimage.Entry{testimage.File("etc/passwd", "app:x:70:71::/home/app:/bin/sh\n"), testimage.Dir("home/app")})
		rig.Check(t, err)
		image, err = mutate.Config(image, v1.Config{User: "app", WorkingDir: "/srv/app"})
		rig.Check(t, err)
		saved := filepath.Join(t.TempDir(), "app.tar")
		rig.Check(t, tarball.WriteToFile(saved, nil, image))
		b := r.Agent(t, "", rig.Policy{"sandbox.image": "app", "sandbox.filesystem.write": []string{}, "sandbox.network.allow": []string{"example.invalid"}})
		wants := func(script, want string) {
			t.Helper()
			if result := b.Send(t, &pb.Request{Session: "s", Command: script}); result.Stdout != want {
				t.Errorf("want %q, got %v", want, result)
			}
		}
		r.Must(t, "image", "add", "app", saved)
		wants("echo $(id -u):$(id -g) $USER $HOME $PWD; mkdir -m 700 ~/data; test -s ${JAVA_TOOL_OPTIONS#*=} && echo trust", "70:71 app /home/app /srv/app\ntrust\n")
		wants("stat -c %U ~/data", "app\n")
		r.Must(t, "image", "add", "app", saved, "--user", "0")
		wants("id -u; ls /home/app", "0\ndata\n")
		if out := r.CLI(t, "image", "add", "app", saved, "--user", "nobody"); !strings.Contains(out.Stderr, "lack the user") {
			t.Errorf("%+v", out)
		}
		r.Must(t, "image", "remove", "app")
	})

	t.Run("replacing and removing", func(t *testing.T) {
		for _, session := range []string{"small", "full"} {
			_, err := a.EndSession(t.Context(), a.Name, session)
			rig.Check(t, err)
		}
		prints(t, &pb.Request{Session: "s", Command: "touch /installed"}, "")
		second := addImage(t, r, "small", nil, busybox)
		result := prints(t, &pb.Request{Session: "s", Command: "test ! -e /installed"}, "")
		if result.GetImageDigest() != second || !strings.Contains(fmt.Sprint(result.Differences), "was replaced") {
			t.Errorf("%v", result)
		}
		if listed := r.Must(t, "image", "list").Stdout; !strings.Contains(listed, second) || strings.Contains(listed, digest) || len(unpacked()) < 2 {
			t.Errorf("listed %s, unpacked %v", listed, unpacked())
		}
		r.Must(t, "image", "remove", "small")
		r.Must(t, "image", "remove", "full")
		if out := r.CLI(t, "image", "remove", "full"); out.Code == 0 || a.Sh(t, "true").GetError().GetCode() != pb.CodeNotFound {
			t.Errorf("a removed image is still there: %+v", out)
		}
		rig.Eventually(t, "the worker has collected them", func() bool { return len(unpacked()) == 0 })
		rig.Eventually(t, "and what sessions changed in them", func() bool {
			left, _ := filepath.Glob(filepath.Join(r.Config.Worker.DataDir, "agents", a.Name, "sessions", "*", "roots", "*", "*", "*"))
			return len(left) == 0
		})
		if stream, err := r.Node().Bus.CoreJS.Stream(t.Context(), "AIRLOCK_IMAGES"); err != nil || stream.CachedInfo().State.Msgs > 0 {
			t.Errorf("NATS still has pieces (%v)", err)
		}
		rig.Eventually(t, "the audit has each change", func() bool {
			rows := r.Must(t, "audit", "query", "--json", "SELECT action, detail FROM admin_events WHERE subject = 'small'").Stdout
			return strings.Count(rows, "image_add") == 2 && strings.Contains(rows, "replaces "+digest) && strings.Count(rows, "image_remove") == 1
		})
	})
}
