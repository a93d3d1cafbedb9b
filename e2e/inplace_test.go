package e2e_test

import (
	"context"
	"sync"
	"testing"

	"github.com/airlock/airlock/internal/testkit/rig"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func TestARequestWaitsForAReviewerWhoIsWatching(t *testing.T) {
	r, mock := rig.AllSafe(t), newAPIMock(t, false)
	a, reviewer := r.Agent(t, "", rig.Policy{"sandbox.network.allow": []string{mock.host}}), r.Reviewer(t)
	ctx, leave := context.WithCancel(t.Context())
	watching, left := make(chan struct{}), make(chan struct{})
	arrived := sync.OnceFunc(func() { close(watching) })
	go func() {
		defer close(left)
		reviewer.Attend(ctx, a.Name, func([]*pb.Result) { arrived() })
	}()
	defer func() { leave(); <-left }()
	<-watching
	asking := func(timeout string) *pb.Result {
		job, err := a.Run(ctx, &pb.Request{Command: "curl -fsS " + mock.URL + "/first && curl -fsS -d x " + mock.URL + "/write", Wait: "0s", Timeout: timeout})
		rig.Check(t, err)
		job, err = reviewer.Settle(ctx, job.Id, rig.Patience)
		rig.Check(t, err)
		return job
	}

	job := asking("")
	if own := show(t, a.User, job.Id); own.Status != pb.StatusRunning || job.Approval.GetRequests()[0].Path != "/write" {
		t.Fatalf("its agent sees %v, and the reviewer %v", own, job)
	}
	if _, err := a.Approve(ctx, job.Id, "", ""); err == nil {
		t.Fatal("the agent approved its own request")
	}
	waited := job
	job, err := reviewer.Approve(ctx, job.Id, job.Approval.Digest, "")
	rig.Check(t, err)
	wantOutput(t, rig.Want(t, job, pb.StatusCompleted, pb.ChangeNone), "hello hello ")
	mock.wantCalls(t, "GET /first", "POST /write") // so it ran once
	row := auditPrints(t, r, job.Id, "audit", "query", "--json", "SELECT id, tier, gate, approvers FROM jobs WHERE status = 'completed' AND id = '"+job.Id+"'")
	printsAll(t, row, `"tier":"`+waited.Tier+`"`, `"gate":"`+waited.Approval.Gate+`"`, `"`+reviewer.Name+`"`)

	job, err = reviewer.Reject(ctx, asking("").Id, "not now")
	rig.Check(t, err)
	if job.Status != pb.StatusRejected || job.Approval.GetComment() != "not now" {
		t.Errorf("%v", job)
	}
	mock.wantCalls(t, "GET /first")

	// A request waits for half of the job's time at most. Then the job is held, and runs again.
	job, err = a.Settle(ctx, asking("8s").Id, rig.Patience)
	rig.Check(t, err)
	rig.Want(t, job, pb.StatusAwaitingApproval, pb.ChangeNone)
	job, err = reviewer.Approve(ctx, job.Id, "", "")
	rig.Check(t, err)
	wantOutput(t, job, "hello hello ")
	mock.wantCalls(t, "GET /first", "GET /first", "POST /write")
}
