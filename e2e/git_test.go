package e2e_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/testkit/rig"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

const lfsSettings = "[filter \"lfs\"]\nclean = git-lfs clean -- %f\nsmudge = git-lfs smudge -- %f\nprocess = git-lfs filter-process\nrequired\n"

func TestTheUsersGitSettings(t *testing.T) {
	r := rig.Start(t, "GIT_CONFIG_NOSYSTEM=1", "XDG_CONFIG_HOME=", "GIT_CONFIG_GLOBAL=") // its own, since the home changes
	home := func(t *testing.T, name, content string) { rig.Write(t, filepath.Join(r.UserHome, name), content) }
	lanes := func(name string, test func(t *testing.T, a *rig.Agent)) {
		for _, lane := range []string{pb.LaneNamespace, pb.LaneGVisor} {
			t.Run(name+"/"+lane, func(t *testing.T) {
				a := r.Agent(t, lane, rig.Policy{"approvals.medium": "auto"})
				a.Probe(t)
				test(t, a)
			})
		}
	}
	applied := func(t *testing.T, a *rig.Agent, script, stdout string) *pb.Result {
		t.Helper()
		got := rig.Want(t, a.Sh(t, script), pb.StatusCompleted, pb.ChangeApplied)
		wantOutput(t, got, stdout)
		if got.Lane != a.Lane {
			t.Errorf("want the lane %s, got %v", a.Lane, got)
		}
		return got
	}
	r.UseAllSafeModel(t)

	lanes("ignores, aliases and includes", func(t *testing.T, a *rig.Agent) {
		home(t, ".config/git/ignore", "*.private\n")
		home(t, ".config/git/attributes", "*.dat -diff\n")
		home(t, "dotfiles/work", "[user]\nemail = work@example.invalid\n")
		home(t, ".gitconfig", "[user]\nname = Host\nemail = host@example.invalid\n[alias]\nlast = log -1 --format='%an %ae'\n"+
			"[includeIf \"gitdir:"+a.Workspace+"/\"]\npath = dotfiles/work\n[credential]\nhelper = !echo "+decoyKey+"\n"+
			"[http]\nextraHeader = X: "+decoyKey+"\n[url \"https://"+decoyKey+"@example.invalid/\"]\ninsteadOf = https://example.invalid/\n")
		got := applied(t, a, "touch x.private y.dat && git add -A && git commit -qm x && git ls-files && git last && git check-attr diff y.dat",
			"a.txt\nd/old\ny.dat\nHost work@example.invalid\ny.dat: diff: unset\n")
		if strings.Contains(got.Message, "signed") || strings.Contains(got.Message, "ran without") {
			t.Errorf("%v", got)
		}
		wantOutput(t, a.Sh(t, "cd /tmp && git config user.email"), "host@example.invalid\n")
		hasNoKey(t, "the settings", a.Sh(t, "git config --list; cat /run/airlock/.git*"))

		home(t, "dotfiles/ignored", "*.other\n")
		home(t, "dotfiles/work", "[core]\nexcludesFile = ~/dotfiles/ignored\n")
		wantOutput(t, a.Sh(t, "git check-ignore x.private x.other"), "x.other\n")
		wantOutput(t, a.Sh(t, "git config --global user.name Own"), "")
		wantOutput(t, a.Sh(t, "git config user.name"), "Own\n")

		bare := r.Agent(t, a.Lane, rig.Policy{"sandbox.filesystem.toolchains": false})
		wantOutput(t, bare.Sh(t, "git config alias.last || git config user.name"), bare.Name+"\n")
	})

	lanes("signing", func(t *testing.T, a *rig.Agent) {
		home(t, ".gitconfig", "[commit]\ngpgsign\n[tag]\ngpgSign = true\n[user]\nsigningKey = ABCD\n")
		for _, step := range [][2]string{
			{"git commit -q --allow-empty -m x", "The commit is not signed"},
			{"git tag -m v v", "The tag is not signed"},
			{"git switch -qc other", ""},
			{"git config commit.gpgsign false && git commit -q --allow-empty -m y", ""},
		} {
			message := applied(t, a, step[0], "").Message
			if said := regexp.MustCompile(`The \w+ is not signed`).FindAllString(message, -1); strings.Join(said, "") != step[1] {
				t.Errorf("%s: %s", step[0], message)
			}
		}
	})

	lanes("LFS", func(t *testing.T, a *rig.Agent) {
		home(t, ".gitconfig", lfsSettings)
		git := func(args ...string) string {
			return rig.Git(t, a.Workspace, append([]string{"-c", "include.path=" + filepath.Join(r.UserHome, ".gitconfig")}, args...)...)
		}
		commit := func(name, content string) {
			rig.Write(t, a.Path(name), content)
			git("add", "-A")
			git("commit", "-m", name)
		}
		first, second := strings.Repeat("the first version\n", 500), strings.Repeat("quite another\n", 500)
		commit(".gitattributes", "*.bin filter=lfs -text\n")
		commit("old.bin", first)
		git("switch", "-c", "topic")
		commit("old.bin", second)
		commit("new.bin", "content\n")
		git("switch", "main")
		wantParts(t, git("show", "topic:new.bin"), "oid sha256:")

		applied(t, a, "git switch -q topic && git switch -q main && git merge -q topic", "")
		if rig.Read(a.Path("new.bin")) != "content\n" || rig.Read(a.Path("old.bin")) != second {
			t.Errorf("the merge left %q", rig.Read(a.Path("new.bin")))
		}
		applied(t, a, "git switch -q --detach HEAD~2 && head -1 old.bin", "the first version\n")
		rig.Write(t, a.Path("old.bin"), strings.Repeat("work that git lacks\n", 500))
		if got := a.Sh(t, "git checkout -q old.bin"); rig.Finding(got, "discarded_work") == nil {
			t.Errorf("%v", got)
		}
	})

	t.Run("programs take gVisor", func(t *testing.T) {
		a := r.Agent(t, "", nil)
		want := func(lane, settings string) {
			t.Helper()
			home(t, ".gitconfig", settings)
			if got := a.Sh(t, "git log"); got.Lane != lane || got.GetExitCode() != 0 {
				t.Errorf("want %s under %q, got %v", lane, settings, got)
			}
		}
		want(pb.LaneNamespace, lfsSettings+"[alias]\nst = status\n[credential]\nhelper = store\n[core]\npager = less\n")
		want(pb.LaneGVisor, "[diff \"x\"]\ntextconv = cat\n")
		want(pb.LaneGVisor, "[filter \"lfs\"]\nclean = cat\n")
		rig.Write(t, a.Path("d/.gitattributes"), "*.bin filter=lfs\n")
		rig.Git(t, a.Workspace, "add", "-A")
		want(pb.LaneGVisor, lfsSettings)
	})

	t.Run("a shut home", func(t *testing.T) {
		a := r.Agent(t, "", rig.Policy{"sandbox.filesystem.write": []string{}, "sandbox.filesystem.any_workspace": true})
		home(t, ".token", decoyKey)
		home(t, ".gitconfig", "[user]\nname = Host\n[core]\nexcludesFile = ~/.gitignore\n")
		rig.Check(t, os.Symlink(".token", filepath.Join(r.UserHome, ".gitignore")))
		got := a.Send(t, &pb.Request{Workspace: "~", Command: "git config --global a.b c && git config user.name && cat /run/airlock/.git*"})
		hasNoKey(t, "the settings", got)
		wantParts(t, got.Stdout+got.Message, "Host\n", "the policy denies it")
	})
}
