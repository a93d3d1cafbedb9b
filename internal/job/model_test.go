package job_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/airlock/airlock/internal/grant"
	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/tier"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// world is a session's chain of jobs, with the files and the remote side that they act on.
type world struct {
	t    *testing.T
	rand *rand.Rand
	now  time.Time
	jobs []*record.Job
	// sent are the messages so far, any of which may be delivered again.
	sent []message
	// These are by job: what is on record, and what really happened.
	approvers map[string][]string
	cleared   map[string]bool
	receipts  map[string]bool
	wrote     map[string]bool
	// checkpointed has the runs whose changes have met the gate in part.
	checkpointed map[string]bool
	// voters are those who approved requests, by run and digest. rejected has the jobs whose requests were rejected.
	voters   map[string][]string
	rejected map[string]bool
	batches  int
	// reached counts the moves from phase to phase, over all seeds.
	reached map[[2]job.Phase]int
	// used has the entries of job.Rows that have occurred, over all seeds.
	used map[string]bool
}

type message struct {
	to         int
	by         job.Actor
	transition job.Transition
}

func (w *world) chance(n int) bool { return w.rand.IntN(n) == 0 }

func pick[T any](w *world, choices ...T) T { return choices[w.rand.IntN(len(choices))] }

// send delivers a message, unless its sender crashes first.
func (w *world) send(to int, by job.Actor, transition job.Transition) {
	w.sent = append(w.sent, message{to, by, transition})
	if !w.chance(5) {
		w.deliver(message{to, by, transition})
	}
}

// apply is job.Apply, and notes which part of the table it used.
func (w *world) apply(j *record.Job, transition job.Transition, by job.Actor) (*record.Event, error) {
	event, err := job.Apply(j, transition, by, w.now)
	if err == nil {
		w.used[fmt.Sprintf("%T from %s", transition, job.PhaseOf(j))] = true
		w.used[fmt.Sprintf("%T to %s", transition, job.PhaseOf(event.Job))] = true
	}
	return event, err
}

// deliver applies a transition, and holds the guarantees across it.
func (w *world) deliver(m message) {
	before := w.jobs[m.to]
	unchanged := proto.CloneOf(before)
	event, err := w.apply(before, m.transition, m.by)
	if !proto.Equal(before, unchanged) {
		w.t.Fatalf("%T changed its argument", m.transition)
	}
	if _, refused := errors.AsType[*pb.Error](err); refused {
		return
	} else if err != nil {
		w.t.Fatal(err) // the transition and its row disagree
	}
	after, id := event.Job, before.ID()
	from, to := job.PhaseOf(before), job.PhaseOf(after)
	w.jobs[m.to] = after
	w.reached[[2]job.Phase{from, to}]++
	approvedByPerson := false
	for _, d := range event.Decisions {
		approvedByPerson = d.Decision == "approve"
		if approvedByPerson && d.Kind == pb.ApprovalChanges {
			w.approvers[id] = append(w.approvers[id], d.Reviewer)
		}
		w.cleared[id] = w.cleared[id] || d.Decision == "auto" && d.Kind == pb.ApprovalChanges
	}
	people := slices.Compact(slices.Sorted(slices.Values(w.approvers[id])))
	needed := int(after.Result.GetApproval().GetRequired())
	switch {
	case to == job.Applying && !w.cleared[id] && (needed == 0 || len(people) < needed || slices.Contains(people, after.Agent())):
		w.t.Fatalf("job %s is cleared with the approvers %v of %d", id, people, needed)
	case to == job.Applying && from != job.Applying && before.After != "" && w.find(before.After).AppliedAt == nil &&
		!slices.Contains(after.GetBatch().GetJobs(), before.After):
		w.t.Fatalf("job %s overtook %s", id, before.After)
	case to == job.Queued && from != job.Queued && w.wrote[before.Run()] && !approvedByPerson:
		w.t.Fatalf("%T runs job %s again after it wrote to the network", m.transition, id)
	case to == job.Queued && from != job.Queued && (after.Result.Parent != nil || before.Result.Parent != nil || w.checkpointed[before.Run()] && !approvedByPerson):
		w.t.Fatalf("%T runs job %s again, which is a branch or has had a checkpoint", m.transition, id)
	case from == job.Ended && !w.receipts[id]:
		w.t.Fatalf("%T changed job %s after its end", m.transition, id)
	case before.AppliedAt != nil && !proto.Equal(before.AppliedAt, after.AppliedAt):
		w.t.Fatalf("job %s was applied twice", id)
	}
	if _, writes := m.transition.(job.WriteNetwork); writes {
		w.wrote[after.Run()] = true
	}
	w.checkRequests(m.transition, before, event)
}

// checkRequests holds the guarantees of the network's gate, for requests that wait in place and for held jobs.
func (w *world) checkRequests(transition job.Transition, before *record.Job, event *record.Event) {
	after, id, automatic := event.Job, before.ID(), false
	var people []string
	for _, d := range event.Decisions {
		switch key := before.Run() + d.Digest; {
		case d.Kind != pb.ApprovalNetwork:
		case d.Decision == "approve":
			w.voters[key] = append(w.voters[key], d.Reviewer)
			people = slices.Compact(slices.Sorted(slices.Values(w.voters[key])))
		case d.Decision == "auto":
			automatic = true
		case d.Decision == "reject" && d.Reviewer != job.ByPolicy:
			w.rejected[id] = true
		}
	}
	passed := func(j *record.Job) string { return fmt.Sprint(j.NetworkTier, j.NetworkGate, j.NetworkApprovers) }
	opened, phase := len(after.Opened()) > len(before.Opened()), job.PhaseOf(after)
	switch {
	case opened && !automatic && (len(people) < max(1, int(before.Result.GetApproval().GetRequired())) || slices.Contains(people, after.Agent())):
		w.t.Fatalf("%T opens a request of job %s with the approvers %v", transition, id, people)
	case opened && (after.NetworkGate == "" || tier.Of(after.NetworkTier) < tier.High ||
		!automatic && !slices.Contains(after.NetworkApprovers, event.Decisions[0].Reviewer)):
		w.t.Fatalf("%T opens a request of job %s, and the record has only %q", transition, id, passed(after))
	case !opened && passed(after) != passed(before):
		w.t.Fatalf("%T records a request of job %s as passed, and opens none", transition, id)
	case w.rejected[id] && (opened || phase != job.Running && after.Result.Status != pb.StatusRejected):
		w.t.Fatalf("%T leaves job %s %s after its request was rejected", transition, id, after.Result.Status)
	case phase == job.Queued && len(after.Opened()) > 0 && after.Saw == "":
		w.t.Fatalf("%T runs job %s again with an approval that no fingerprint binds", transition, id)
	case job.Asking(before) && (after.CancelRequested || phase == job.Ended) && after.Result.GetApproval().GetExpiresAt() != nil:
		w.t.Fatalf("%T leaves job %s with a waiting request that nobody can decide on", transition, id)
	}
}

func (w *world) find(id string) *record.Job {
	if i := slices.IndexFunc(w.jobs, func(j *record.Job) bool { return j.ID() == id }); i >= 0 {
		return w.jobs[i]
	}
	return nil
}

// work does what a worker would with the job as it stands.
func (w *world) work(i int) {
	switch j := w.jobs[i]; job.PhaseOf(j) {
	case job.Queued:
		w.send(i, job.Worker, job.Claim{Run: j.Run(), Worker: "w"})
	case job.Running:
		if j.Request.Session != "" && w.chance(2) {
			w.branch(i)
			return
		}
		r := report(j.Run(), pick(w, "medium", "high", "critical"), pick(w, "", "d", "d", "d"), pick(w, auto, policy.Approvals{}))
		if w.chance(4) {
			remembered := job.Remembered{Grants: pick(w, nil, nil, grant.Set{{Id: "G"}})}
			w.send(i, job.Worker, job.Ask{Run: j.Run(), Requests: push, Policy: r.Policy, Tier: r.Tier, Wait: time.Minute, Remembered: remembered})
			w.answer(i)
			return
		}
		if w.chance(6) {
			r.Asks, r.Outcome.Fingerprint = push, "f"
		}
		if i > 0 && job.Pending(w.jobs[i-1]) {
			r.Outcome.After, r.Earlier = w.jobs[i-1].ID(), w.jobs[i-1]
		}
		w.send(i, job.Worker, pick[job.Transition](w, r, r, r, job.WriteNetwork{Run: j.Run()}, job.HandBack{Run: j.Run()}))
	case job.Applying, job.Undoing:
		jobs, _ := job.Promotable(j.ID(), func(id string) (*record.Job, error) { return w.find(id), nil })
		if len(jobs) > 0 {
			w.promote(jobs)
		}
	}
}

// startChain runs the jobs in turn: the first is held, and the policy approves some of those that build on it.
// Then a reviewer approves them together. Random steps alone seldom lead to such a batch.
func (w *world) startChain() {
	for i, j := range w.jobs {
		r := report(j.Run(), "high", "d", policy.Approvals{})
		if i > 0 {
			r = report(j.Run(), "high", "d", pick(w, auto, policy.Approvals{}))
			r.Outcome.After, r.Earlier = w.jobs[i-1].ID(), w.jobs[i-1]
		}
		w.deliver(message{i, job.Worker, job.Claim{Run: j.Run(), Worker: "w"}})
		w.deliver(message{i, job.Worker, r})
	}
	w.decideAll(job.Vote{User: "ann"}, false)
}

// answer has reviewers decide on a request that waits in place, or its monitor withdraw it. It may be left waiting.
func (w *world) answer(i int) {
	for range w.rand.IntN(3) {
		vote := job.Vote{User: pick(w, "ann", "bob", "bot"), Digest: w.jobs[i].Result.GetApproval().GetDigest()}
		switch w.rand.IntN(6) {
		case 0:
			w.send(i, job.Monitor, job.Withdraw{Digest: vote.Digest})
		case 1:
			w.send(i, job.Reviewer, job.RejectRequest{Vote: vote})
		default:
			w.send(i, job.Reviewer, job.ApproveRequest{Approve: job.Approve{Vote: vote}})
		}
	}
}

// branch has a session's running job move to the background, leave processes, or make a checkpoint.
func (w *world) branch(i int) {
	const mostJobs = 5
	w.send(i, job.Worker, job.Detach{Run: w.jobs[i].Run()})
	parent, checkpoint := w.jobs[i], w.chance(2)
	event, err := w.apply(nil, job.Branch{Parent: parent, Run: parent.Run(), ID: fmt.Sprint("K", len(w.jobs)), Checkpoint: checkpoint}, job.Worker)
	if err == nil && len(w.jobs) < mostJobs {
		w.jobs = append(w.jobs, event.Job)
		w.checkpointed[parent.Run()] = w.checkpointed[parent.Run()] || checkpoint
	} else if err != nil && !job.Moot(err) {
		w.t.Fatal(err)
	}
}

// promote applies or undoes jobs as one transaction. A failure is reported for one of them.
func (w *world) promote(jobs []*record.Job) {
	batch, undo := jobs[0].Batch, job.PhaseOf(jobs[0]) == job.Undoing
	var failure *pb.Error
	// A worker that finds the receipts does not touch the files, and reports success.
	if (undo || slices.ContainsFunc(jobs, func(j *record.Job) bool { return !w.receipts[j.ID()] })) && w.chance(3) {
		failure = protocol.Refusal(pick(w, pb.CodeConflict, pb.CodeApplyFailed), "no")
		if w.chance(2) {
			defer w.race(jobs)
		}
		jobs = []*record.Job{pick(w, slices.DeleteFunc(slices.Clone(jobs), func(j *record.Job) bool { return !undo && w.receipts[j.ID()] })...)}
	}
	for _, j := range jobs {
		w.receipts[j.ID()] = w.receipts[j.ID()] || failure == nil
	}
	for _, j := range jobs {
		var done job.Transition = job.FinishApply{Batch: batch.GetId(), Failure: failure}
		if undo {
			done = job.FinishUndo{Round: j.Undo.Round, Failure: failure}
		}
		w.send(slices.Index(w.jobs, w.find(j.ID())), job.Worker, done)
	}
	for _, id := range batch.GetJobs() {
		if failure == nil && !w.receipts[id] {
			w.t.Fatalf("the batch %v was applied without job %s", batch.Jobs, id)
		}
	}
}

// race is a second worker, which read the jobs before the first one failed.
func (w *world) race(jobs []*record.Job) {
	for range w.rand.IntN(8) {
		w.monitor(w.rand.IntN(len(w.jobs)), false)
	}
	if w.chance(2) {
		w.decideAll(job.Vote{User: "ann"}, false)
	}
	w.promote(jobs)
}

// decideAll approves or undoes the jobs that can be. Others act between its writes, and its monitor may crash.
func (w *world) decideAll(vote job.Vote, undo bool) {
	named := slices.DeleteFunc(slices.Clone(w.jobs), func(j *record.Job) bool {
		phase := job.PhaseOf(j)
		return w.chance(8) || undo && phase != job.Applied || !undo && phase != job.Held && phase != job.Approved
	})
	batches := [][]*record.Job{named}
	if !undo {
		batches = job.Batches(named, w.find)
	}
	for _, members := range batches {
		w.batches++
		batch := &record.Batch{Id: fmt.Sprint(w.batches), Undo: undo, JoinBy: timestamppb.New(w.now.Add(time.Minute))}
		for _, j := range members {
			batch.Jobs = append(batch.Jobs, j.ID())
		}
		var join job.Transition = job.Approve{Vote: vote, Batch: batch}
		if undo {
			join = job.Undo{Vote: vote, Request: &record.Undo{}, Batch: batch}
		}
		for _, id := range batch.Jobs {
			if w.chance(12) {
				return
			} else if w.chance(4) {
				w.step()
			}
			w.deliver(message{slices.Index(w.jobs, w.find(id)), job.Reviewer, join})
		}
	}
}

func (w *world) gather(j *record.Job) {
	var jobs []*record.Job
	for _, id := range j.Batch.Jobs {
		jobs = append(jobs, w.find(id))
	}
	due := job.ForMembers(j, jobs, w.now)
	for i, member := range w.jobs {
		if due != nil && job.Member(member, j.Batch) {
			w.send(i, job.Monitor, due)
		}
	}
}

// monitor does what is due.
func (w *world) monitor(i int, workerLost bool) {
	j := w.jobs[i]
	facts := job.Facts{
		Now: w.now, EarlierPending: job.Pending(w.find(j.After)), WorkerLost: workerLost, QueueExpiry: 3 * time.Hour, UnservedExpiry: time.Hour,
	}
	if job.PhaseOf(j) == job.Held && !j.Notified {
		w.send(i, job.Monitor, job.Notify{Run: j.Run()})
	}
	switch job.Due(j, facts) {
	case job.Enqueue, job.Promote:
		w.work(i)
	case job.Gather:
		w.gather(j)
		w.work(i)
	case job.TimeOut:
		w.send(i, job.Monitor, job.Refuse{Run: j.Run(), Cause: job.Stalled(j, facts)})
	case job.Recover:
		w.send(i, job.Monitor, pick[job.Transition](w, job.LoseWorker{Run: j.Run()}, job.Reassign{Run: j.Run()}))
	case job.Lapse:
		w.send(i, job.Monitor, job.Expire{KeepUntil: pick(w, w.now, w.now, w.now.Add(time.Minute))})
	case job.Advance:
		w.send(i, job.Monitor, job.Follow{After: j.After, Earlier: w.find(j.After)})
	}
}

func (w *world) step() {
	i, vote := w.rand.IntN(len(w.jobs)), job.Vote{User: pick(w, "ann", "bob", "bot")}
	switch n := w.rand.IntN(40); {
	case n < 14:
		w.work(i)
	case n < 22:
		w.monitor(i, n < 19)
	case n < 26:
		w.decideAll(vote, n == 22)
	case n < 30:
		w.send(i, job.Reviewer, job.Approve{Vote: vote})
	case n < 31:
		w.send(i, job.Reviewer, pick[job.Transition](w, job.Reject{Vote: vote}, job.Cancel{Vote: vote}))
	case n < 33:
		w.send(i, job.Reviewer, job.Undo{Vote: vote, Request: &record.Undo{Displaced: w.chance(3)}})
	case n < 34:
		w.send(i, job.Operator, job.Retry{})
		if w.jobs[i].Request.Session != "" {
			w.send(i, job.Monitor, job.Abandon{Why: "its caller has gone"})
		}
	case n < 35:
		w.now = w.now.Add(40 * time.Minute)
	case len(w.sent) > 0:
		w.deliver(pick(w, w.sent...))
	}
}

// Random transitions, crashes and repeats keep the guarantees of docs/cluster.md.
func TestTheGuaranteesHold(t *testing.T) {
	reached, used := map[[2]job.Phase]int{}, map[string]bool{}
	for seed := range uint64(2000) {
		w := &world{
			t: t, rand: rand.New(rand.NewPCG(seed, 0)), now: now, reached: reached, used: used,
			approvers: map[string][]string{}, cleared: map[string]bool{}, receipts: map[string]bool{}, wrote: map[string]bool{},
			checkpointed: map[string]bool{}, voters: map[string][]string{}, rejected: map[string]bool{},
		}
		for _, id := range []string{"A", "B", "C"} {
			fresh := running()
			fresh.Result.Id = id
			if seed >= 800 && seed < 1100 {
				fresh.Request.Session, fresh.Request.BackgroundAfter = "s", "1s"
			}
			admit := job.Admit{Job: fresh}
			if w.chance(100) {
				admit.Refusal = protocol.Refusal(pb.CodePolicyDenied, "no")
			}
			event, err := w.apply(nil, admit, job.Producer)
			if err != nil {
				t.Fatal(err)
			}
			w.jobs = append(w.jobs, event.Job)
		}
		if seed >= 1100 {
			w.startChain()
		}
		for range 120 {
			w.step()
		}
		// With no person and no worker's report, doing what is due ends every job.
		for round := 0; slices.ContainsFunc(w.jobs, func(j *record.Job) bool { return job.PhaseOf(j).Open() }); round++ {
			if round == 300 {
				t.Fatalf("seed %d: a job never ends: %v", seed, w.jobs)
			}
			w.now = w.now.Add(time.Hour)
			w.monitor(round%len(w.jobs), true)
		}
		// The network may hold a message back, but in the end it arrives.
		for _, m := range w.sent {
			if done, ok := m.transition.(job.FinishApply); ok && done.Failure == nil {
				w.deliver(m)
			}
		}
		for _, j := range w.jobs {
			if !j.Result.Final() || j.FinishedAt == nil || w.receipts[j.ID()] != (j.AppliedAt != nil) {
				t.Fatalf("seed %d: the files changed: %v, but the job is %v", seed, w.receipts[j.ID()], j)
			}
		}
	}

	if unused := slices.DeleteFunc(job.Rows(), func(row string) bool { return used[row] }); len(unused) > 0 {
		t.Errorf("the table allows what never occurs: %q", unused)
	}

	// The architecture page draws just the moves that occur.
	page, err := os.ReadFile("../../docs/architecture.md")
	if err != nil {
		t.Fatal(err)
	}
	var occur []string
	for move := range reached {
		if move[0] != move[1] {
			occur = append(occur, fmt.Sprint(move[0], " --> ", move[1]))
		}
	}
	drawn := regexp.MustCompile(`\w+ --> \w+`).FindAllString(string(page), -1)
	slices.Sort(occur)
	slices.Sort(drawn)
	if !slices.Equal(occur, drawn) {
		t.Errorf("the moves are\n%q\nand the diagram has\n%q", occur, drawn)
	}
}
