package e2e_test

import (
	"testing"

	"github.com/airlock/airlock/internal/testkit/rig"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func TestRejectingAJobDropsOnlyWhatItAddedToTheCache(t *testing.T) {
	const list = "cd; grep -r . c | sort"
	rig.Lanes(t, nil, func(t *testing.T, r *rig.Rig, a *rig.Agent) {
		wantOutput(t, a.Sh(t, "cd; mkdir -p c/d c/e; for f in kept gone d/old e/old; do echo 0 > c/$f; done"), "")
		rejected := held(t, a.Sh(t, "touch f; cd ~/c; echo 1 > kept; echo 1 > first; rm -r gone d e; mkdir d"), pb.TierMedium)
		approved := held(t, a.Sh(t, "touch g; cd ~/c; echo 2 > second"), pb.TierMedium)
		again := held(t, a.Sh(t, "touch h; mkdir ~/c/e"), pb.TierMedium)
		wantOutput(t, a.Sh(t, "cd ~/c; mkdir n; touch n/x; echo 3 > third"), "")
		wantOutput(t, a.Sh(t, "cd ~/c; rm n/x"), "")
		wantOutput(t, a.Sh(t, list+"; ls -A c/n"), "c/first:1\nc/kept:1\nc/second:2\nc/third:3\n")

		r.Must(t, "reject", rejected.Id, again.Id)
		const after = "c/d/old:0\nc/e/old:0\nc/gone:0\nc/kept:0\nc/second:2\nc/third:3\n"
		wantOutput(t, a.Sh(t, list), after)
		r.Must(t, "approve", approved.Id)
		wantOutput(t, a.Sh(t, list), after)
	})
}

func TestTheCacheStaysTheSameUnderARunningJob(t *testing.T) {
	rig.Lanes(t, nil, func(t *testing.T, r *rig.Rig, a *rig.Agent) {
		wantOutput(t, a.Sh(t, "echo old > ~/old"), "")
		rejected := held(t, a.Sh(t, "touch f; echo held > ~/held"), pb.TierMedium)
		// The build waits for a connection from its session.
		build, err := a.Run(t.Context(), &pb.Request{Session: "s", Background: true, Wait: "0s", Command: `
			python3 -c 'import socket; socket.create_server(("127.0.0.1", 8412)).accept()'; cd; cat old held; test ! -e new`})
		rig.Check(t, err)
		rig.Eventually(t, "the build runs", func() bool { return show(t, a.User, build.Id).Status == pb.StatusRunning })
		wantOutput(t, inSession(t, a, "true"), "")

		r.Must(t, "reject", rejected.Id)
		wantOutput(t, a.Sh(t, "rm ~/old; echo new > ~/new"), "")
		wantOutput(t, a.Sh(t, "ls ~"), "new\n")

		rig.Eventually(t, "the build goes on", func() bool { return inSession(t, a, ": </dev/tcp/127.0.0.1/8412").GetExitCode() == 0 })
		build, err = a.Settle(t.Context(), build.Id, rig.Patience)
		rig.Check(t, err)
		wantOutput(t, build, "old\nheld\n")
		wantOutput(t, a.Sh(t, "ls ~"), "new\n")
	})
}
