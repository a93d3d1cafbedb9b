package e2e_test

import (
	"os"
	"testing"

	"github.com/airlock/airlock/internal/testkit/rig"
)

func TestAReadOnlyHomeLeavesAWarmCache(t *testing.T) {
	rig.Lanes(t, rig.Policy{"sandbox.filesystem.read": []string{"~"}}, func(t *testing.T, _ *rig.Rig, a *rig.Agent) {
		wantOutput(t, a.Sh(t, `mkdir -p "$XDG_CACHE_HOME" && echo warm > "$XDG_CACHE_HOME/f"`), "")
		wantOutput(t, a.Sh(t, `cat "$XDG_CACHE_HOME/f"`), "warm\n")
	})
}

func TestProtectedThroughALink(t *testing.T) {
	rig.Lanes(t, nil, func(t *testing.T, _ *rig.Rig, a *rig.Agent) {
		rig.Check(t, os.Symlink("d", a.Path("link")))
		a.SetPolicy(t, rig.Policy{"sandbox.filesystem.protected": []string{"$W/link/old"}})
		if r := a.Sh(t, "echo more >> d/old"); rig.Finding(r, "protected_path") == nil {
			t.Errorf("%v", r)
		}
	})
}
