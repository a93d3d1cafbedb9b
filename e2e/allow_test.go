package e2e_test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/testkit/rig"
)

func TestARefusalNamesTheCommandThatAllowsIt(t *testing.T) {
	r, mock := rig.Shared(t), newAPIMock(t, false)
	a, file := r.Agent(t, "", nil), filepath.Join(t.TempDir(), "policy.yaml")
	written := "# Ask Dana first.\nagent: " + a.Name + "\nsandbox:\n  filesystem: {write: [" + a.Workspace + "]}\n  network: none # so far\n"
	rig.Write(t, file, written)
	r.Must(t, "policy", "add", file)

	fetch := "curl -fsS --noproxy '' " + mock.URL
	_, command, _ := strings.Cut(a.Sh(t, fetch).Message, "'airlock ")
	command, _, _ = strings.Cut(command, "'")
	if out := r.With(t, a.As, strings.Fields(command)...); out.Code == 0 {
		t.Fatalf("the agent allowed itself a host: %+v", out)
	}
	r.Must(t, strings.Fields(command)...)
	wantOutput(t, a.Sh(t, fetch), "hello ")

	edit := func(editor string) rig.Output {
		return r.With(t, func(cmd *exec.Cmd) { cmd.Env = append(cmd.Env, "VISUAL="+editor, "TMPDIR="+t.TempDir()) }, "policy", "edit", a.Name)
	}
	if out := edit("sed -i s/network/netwrok/"); out.Code == 0 || !strings.Contains(out.Stderr, "your text is in") {
		t.Errorf("a slip: %+v", out)
	}
	edit("sed -i s/Dana/Kim/")
	want := strings.NewReplacer("Dana", "Kim", " none", "").Replace(written) + "    allow:\n      - \"" + mock.host + "\"\n"
	if out := edit("cat"); out.Stderr != want {
		t.Errorf("the editor got %+v, want %q", out, want)
	}
}
