//go:build linux

package main

import (
	"context"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/airlock/airlock/internal/testkit/rig"
	"github.com/airlock/airlock/loadtest/internal/lab"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

var applyEdits = rig.Policy{"approvals.medium": "auto"}

// smallHome runs `airlock up` with its home on a disk of 150 MB.
func smallHome(t *testing.T) (*rig.Rig, *lab.Disk) {
	t.Parallel()
	sites <- struct{}{}
	t.Cleanup(func() { <-sites })
	r := rig.New(t, t.TempDir(), "AIRLOCK_BREAKER_TRIPS=1000")
	disk, err := lab.NewDisk(r.Home, 150e6)
	rig.Check(t, err)
	t.Cleanup(func() {
		rig.Check(t, r.Down())
		if t.Failed() {
			logs, _ := filepath.Glob(filepath.Join(r.Home, "*.log"))
			t.Log(rig.Read(logs[0]))
		}
		rig.Check(t, disk.Close())
	})
	r.Up(t)
	return r, disk
}

func ready(t *testing.T, r *rig.Rig) bool {
	response, err := http.Get("http://" + r.Config.Metrics.Listen + "/readyz")
	rig.Check(t, err)
	rig.Check(t, response.Body.Close())
	return response.StatusCode == http.StatusOK
}

func wantNoRoom(t *testing.T, r *pb.Result) {
	t.Helper()
	if code := r.GetError().GetCode(); code != pb.CodeDiskFull && code != pb.CodeQuotaExceeded || r.ChangeStatus != pb.ChangeNone {
		t.Errorf("%.60q was not refused for lack of room: %s", r.Command, r.Message)
	}
}

func TestJobThatWouldFillTheDiskFailsAndTheNextRuns(t *testing.T) {
	r, _ := smallHome(t)
	r.UseAllSafeModel(t)
	for _, lane := range []string{pb.LaneNamespace, pb.LaneGVisor} {
		a := r.Agent(t, lane, applyEdits)
		a.Probe(t)
		next := func() {
			t.Helper()
			rig.Want(t, a.Sh(t, "head -c 2M /dev/urandom > $RANDOM$RANDOM"), pb.StatusCompleted, pb.ChangeApplied)
		}
		for _, to := range []string{"> out", "", "> ~/cached", "> /tmp/kept"} {
			wantNoRoom(t, a.Send(t, &pb.Request{Command: "yes | head -c 200M " + to, Session: "s"}))
			next()
		}
		// The sandbox has room for this, but the change set has none.
		wantNoRoom(t, a.Sh(t, "yes | head -c 60M > out"))
		next()

		var several sync.WaitGroup
		for i := range 4 {
			several.Go(func() {
				result, err := a.Run(t.Context(), &pb.Request{Command: fmt.Sprint("yes | head -c 60M > out", i, "; sleep 2"), Wait: "2m"})
				if err != nil {
					t.Error(err)
					return
				}
				wantNoRoom(t, result)
			})
		}
		several.Wait()
		next()
	}
	if !ready(t, r) {
		t.Error("the stack is not ready")
	}
}

func TestAnAgentLeavesOthersTheirPartOfASmallDisk(t *testing.T) {
	r, _ := smallHome(t)
	hoarder, other := r.Agent(t, "", nil), r.Agent(t, "", applyEdits)
	const write = "head -c 8M /dev/urandom > big"
	for range 20 {
		rig.Want(t, hoarder.Send(t, &pb.Request{Command: write, DryRun: true}), pb.StatusCompleted, pb.ChangeDiscarded)
	}
	last := hoarder.Sh(t, write)
	for held := 0; last.Status == pb.StatusAwaitingApproval && held < 20; held++ {
		last = hoarder.Sh(t, write)
	}
	if last.Error.GetCode() != pb.CodeQuotaExceeded {
		t.Fatal(last.Message)
	}
	rig.Want(t, other.Sh(t, write), pb.StatusCompleted, pb.ChangeApplied)
}

func TestStackRecoversOnceThereIsSpace(t *testing.T) {
	r, disk := smallHome(t)
	a, careful := r.Agent(t, "", applyEdits), r.Agent(t, "", nil)
	held := rig.Want(t, careful.Sh(t, "echo once >> held"), pb.StatusAwaitingApproval, pb.ChangeHeld)
	send := func(request *pb.Request) *pb.Result {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		result, _ := a.Run(ctx, request)
		return result
	}
	for round := range 2 {
		rig.Check(t, disk.Fill())
		// It is larger than what is left of a block that the log has already.
		request := &pb.Request{Command: fmt.Sprint("echo once >> new", round), Stdin: strings.Repeat("x", 64<<10)}
		if result := send(request); result.GetId() != "" {
			t.Fatalf("it was accepted: %v", result)
		}
		if ready(t, r) {
			t.Error("it is ready with a full disk")
		}
		rig.Check(t, disk.Fill()) // ClickHouse may have removed what it could not finish
		if out := r.CLI(t, "doctor"); out.Code != 1 || !strings.Contains(out.Stdout, "is full") || !strings.Contains(out.Stdout, "fail  stack") {
			t.Errorf("%+v", out)
		}

		rig.Check(t, disk.Free())
		rig.Eventually(t, "the stack is ready", func() bool { return ready(t, r) })
		rig.Want(t, a.Send(t, request), pb.StatusCompleted, pb.ChangeApplied)
	}
	r.Must(t, "approve", held.Id)
	if got := rig.Read(careful.Path("held")); got != "once\n" {
		t.Errorf("the held job wrote %q", got)
	}
	rig.Check(t, a.Submit(t.Context(), &pb.Request{Command: "echo once >> submitted"}))
	rig.Eventually(t, "a submission runs", func() bool { return rig.Read(a.Path("submitted")) == "once\n" })
	r.Must(t, "audit", "verify")
}
