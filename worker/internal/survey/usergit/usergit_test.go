package usergit

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/airlock/airlock/worker/internal/survey/internal/gitread"
)

func write(t *testing.T, files map[string][]byte) {
	t.Helper()
	for path, data := range files {
		if err := os.WriteFile(path, data, 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

// read copies a system file and a user's, and has the real git list the copy.
func read(t *testing.T, system, global string) (s Settings, listed string) {
	t.Helper()
	home := t.TempDir()
	write(t, map[string][]byte{home + "/system": []byte(system), home + "/.gitconfig": []byte(global)})
	env := map[string]string{"GIT_CONFIG_SYSTEM": home + "/system"}
	host := Host{Home: home, Getenv: func(name string) string { return env[name] }, Denied: func(string) bool { return false }}
	main := filepath.Join(t.TempDir(), "copy")
	s = Read(host, main, "agent", "a@b")
	write(t, s.Files)
	out, err := exec.CommandContext(t.Context(), "git", "config", "--list", "--file", main).CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return s, strings.TrimPrefix(string(out), "user.name=agent\nuser.email=a@b\nmaintenance.autodetach=false\ngc.autodetach=false\n")
}

func TestWhatAJobGets(t *testing.T) {
	for settings, want := range map[string]string{
		"\ufeff[Pull]\r\nrebase\r\n":                                          "pull.rebase=true\n",
		`[alias] x = "!f() { echo \"a\\b\" #; }; f"`:                          `alias.x=!f() { echo "a\b" #; }; f` + "\n",
		"[alias]\nlg = log --pretty=format:'%h %an' --graph":                  "alias.lg=log --pretty=format:'%h %an' --graph\n",
		"[url \"https://example.invalid/\"]\ninsteadOf = x:":                  "url.https://example.invalid/.insteadof=x:\n",
		"[core]\nexcludesFile = ~/missing":                                    "core.excludesfile=\n",
		"[filter \"c\"]\nclean = openssl enc -pass pass:pw":                   "filter.c.required=true\n",
		"[url \"git@example.invalid:\"]\ninsteadOf = https://example.invalid": "",
		"[url \"https://pw@example.invalid\"]\ninsteadOf = x":                 "",
		"[remote \"o\"]\nurl = https://u:pw@example.invalid":                  "",
		"[lfs]\nurl = https://example.invalid/?access_token=pw":               "",
		"[alias]\nx = !curl -u me:pw example.invalid":                         "",
		"[alias]\nx = -c http.extraHeader=pw fetch":                           "",
		"[http \"https://example.invalid\"]\nextraHeader = pw":                "",
		"[credential]\nhelper = store\n[sendemail]\nsmtpPass = pw":            "",
		"[tool]\nlogin = pw\n[user]\npassword = pw\n[commit]\ngpgSign":        "",
	} {
		if s, got := read(t, "", settings); got != want || len(s.Unread) > 0 {
			t.Errorf("%q gives %q and %q, want %q", settings, got, s.Unread, want)
		}
	}
	if _, got := read(t, "[init]\ndefaultBranch = a", "[init]\ndefaultBranch = b"); got != "init.defaultbranch=a\ninit.defaultbranch=b\n" {
		t.Errorf("the system's and the user's give %q", got)
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	for _, settings := range []string{"[unclosed", "[include]\npath = .gitconfig\npath = .gitconfig", "[include]\npath = /dev/zero"} {
		if s, _ := read(t, "", settings); len(s.Unread) == 0 {
			t.Errorf("%q is not reported", settings)
		}
	}
}

func TestAConditionalSettingHoldsInItsDirectories(t *testing.T) {
	for condition, want := range map[string]string{
		"gitdir:/h/work/": "true", "gitdir:work/": "true", "gitdir/i:/H/Work/": "true", "onbranch:x": "true", "gitdir:/h/play/": "", "gitdir:/h/work": "",
	} {
		s := Settings{host: []conditional{{gitread.Setting{Section: "commit", Key: "gpgsign", Value: "true"}, []string{condition}}}}
		if got := s.value(&gitread.Repository{}, "/h/work/app/.git", "commit", "gpgsign"); got != want {
			t.Errorf("%s gives %q, want %q", condition, got, want)
		}
	}
}
