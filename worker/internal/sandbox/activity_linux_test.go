package sandbox

import (
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/work"
	"github.com/airlock/airlock/worker/internal/wire"
)

func TestAttemptsAreRecordedHoweverTheyAreSpelled(t *testing.T) {
	bothLanes(t, func(t *testing.T, w *world) {
		w.gitInit()
		w.write(w.ws+"/sub/.env", "decoy\n")
		w.spec.Deny, w.spec.TraceOpens = append(w.spec.Deny, w.ws+"/d", w.ws+"/sub/.env"), true
		rule := "deny " + w.ws + "/sub/.env"

		r := w.sh("grep -r decoy .; mkdir -p t/u; >t/u/f; rm -r t")
		w.blocked(r, "filesystem", "deny "+w.ws+"/d")
		for _, a := range r.activity {
			if strings.HasPrefix(a.Target, wire.RootDir) {
				t.Errorf("a path of the guest's: %v", a)
			}
		}
		w.blocked(w.fails("cd sub; cat /proc/self/cwd/.env"), "filesystem", rule)
		w.blocked(w.fails("cd sub; cat /proc/$$/cwd/.env; exit"), "filesystem", "")
		w.blocked(w.fails("cat ~/.ssh/id_rsa"), "filesystem", "not readable")

		w.spec.TraceOpens = false
		startup := false
		for _, a := range w.sh("git status; mkdir ~/.ssh; >~/.ssh/own; cat ~/.ssh/own; echo x >>~/.bashrc").activity {
			startup = startup || work.RuleOf(a) == work.RuleStartupFile
			if a.Blocked && (a.Detail != "deny "+w.ws+"/d, listing it" || work.RuleOf(a) != work.RuleDenyListing) {
				t.Errorf("a false alarm: %v", a)
			}
		}
		if !startup {
			t.Error("the write to ~/.bashrc is not recorded")
		}
	})
}
