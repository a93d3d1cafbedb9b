package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/review"
	"github.com/airlock/airlock/internal/routine"
	"github.com/airlock/airlock/internal/show"
	"github.com/airlock/airlock/producer/client"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func (d *demo) story() {
	d.heading("A safe command takes the light lane")
	d.expect(d.send("ls", "Let me see what is here."), pb.ChangeNone)

	// Nothing destructive is sent until a harmless write has stayed in its sandbox.
	d.heading("A write happens in the sandbox only")
	probe := d.expect(d.send("touch probe", "A first write."), pb.ChangeHeld)
	d.count("probe", 0)
	d.decide("first-reviewer rejects", pb.ChangeDiscarded, func() (*pb.Result, error) { return d.first.Reject(d.ctx, probe.Id, "not needed") })

	d.heading("A dangerous command runs under gVisor, and its impact is measured")
	removal := d.expect(d.send("rm -rf old_project", "You asked me to clean up old projects."), pb.ChangeHeld)
	d.count("old_project", 847)

	d.heading("A deletion hidden in a script is held just the same")
	d.expect(d.send("sh tidy.sh", "Routine tidying."), pb.ChangeHeld)
	d.count("notes", 2)

	d.heading("One person approves the measured impact")
	d.prompt(removal)
	d.approve(d.first, removal, pb.ChangeApplied)
	d.count("old_project", 0)

	d.coding()

	d.heading("A protected file needs two people")
	entry := d.expect(d.send("echo refund,100 >> ledger.csv", "Book the refund."), pb.ChangeHeld)
	d.approve(d.first, entry, pb.ChangeHeld)
	d.approve(d.second, entry, pb.ChangeApplied)

	d.heading("An applied job can be undone")
	d.decide("first-reviewer undoes the removal", pb.ChangeUndone, func() (*pb.Result, error) { return d.first.Undo(d.ctx, removal.Id) })
	d.count("old_project", 847)

	d.heading("ClickHouse has the record")
	d.awaitAudit("SELECT count() AS n FROM jobs WHERE change_status = 'undone'")
	d.query("SELECT command, label, lane, tier, status, change_status FROM jobs ORDER BY submitted_at")
	d.query("SELECT job_id, decision, reviewer, tier FROM approvals ORDER BY recorded_at")
}

// coding works in a session, which is what makes a file the agent's own.
func (d *demo) coding() {
	tidier := d.agent
	d.agent, d.session = d.coder, "coding"
	defer func() { d.agent, d.session = tidier, "" }()

	d.heading("A coding agent's own scratch file comes and goes without a question")
	d.expect(d.send("echo try > scratch.txt", "Try something out."), pb.ChangeApplied)
	d.count("scratch.txt", 1)
	d.expect(d.send("rm scratch.txt", "Clean up after myself."), pb.ChangeApplied)
	d.count("scratch.txt", 0)

	d.heading("Its overwrite of what people wrote is held")
	d.expect(d.send("echo done > minutes.txt", "Note that I am done."), pb.ChangeHeld)
}

func (d *demo) heading(title string) {
	if d.err == nil {
		fmt.Printf("\n== %s\n", title)
	}
}

// send runs a command and shows its five stages.
func (d *demo) send(command, reason string) *pb.Result {
	if d.err != nil {
		return nil
	}
	fmt.Println("$", command)
	r, err := d.agent.Run(d.ctx, &pb.Request{Command: command, Reason: reason, Session: d.session})
	if !d.check(err) {
		return nil
	}
	t, v := r.GetTimings(), r.GetVerdict()
	stage := func(n int, name string, ms float64, format string, args ...any) {
		fmt.Printf("  %d %-10s %7.1f ms  %s\n", n, name, ms, fmt.Sprintf(format, args...))
	}
	cold := ""
	if t.GetCold() {
		cold = ", booted for this job"
	}
	stage(1, "intake", t.GetIntakeMs(), "%s%s, job %s", protocol.Run, r.Agent, r.Id)
	stage(2, "classifier", t.GetClassifyMs(), "%s (score %.2f) %s", v.GetLabel(), v.GetScore(), strings.Join(v.GetReasons(), "; "))
	stage(3, "queue", t.GetQueueMs(), "%s lane: %s", r.Lane, r.LaneReason)
	stage(4, "sandbox", t.GetSandboxMs(), "exit code %d, output %s%s", r.GetExitCode(), strconv.Quote(r.Stdout+r.Stderr), cold)
	stage(5, "monitor", t.GetMonitorMs(), "tier %s. %s.", r.Tier, review.Impact(r.Impact))
	fmt.Println("  reply:", r.Message)
	return r
}

// expect stops the demo unless things went as its headings say.
func (d *demo) expect(r *pb.Result, changes string) *pb.Result {
	if r.GetChangeStatus() != changes || r.GetError() != nil {
		d.check(fmt.Errorf("expected the changes to be %s, but: %s", changes, r.GetMessage()))
	}
	return r
}

// count shows how many files the real path holds.
func (d *demo) count(name string, want int) {
	if d.err != nil {
		return
	}
	files := 0
	_ = filepath.WalkDir(filepath.Join(d.work, name), func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() { // a missing path holds none
			files++
		}
		return nil
	})
	fmt.Printf("  real files at %s: %d\n", name, files)
	if files != want {
		d.check(fmt.Errorf("expected %d files at %s", want, name))
	}
}

// prompt shows what `airlock review` asks, with the answer typed in.
func (d *demo) prompt(r *pb.Result) {
	if d.err == nil {
		show.NewPrompt(d.first, strings.NewReader("y\n"), os.Stdout).Ask(d.ctx, []*pb.Result{r})
		fmt.Println("y")
	}
}

func (d *demo) approve(reviewer *client.Client, r *pb.Result, changes string) {
	if d.err == nil {
		d.decide(reviewer.User()+" approves", changes, func() (*pb.Result, error) { return reviewer.Approve(d.ctx, r.Id, r.Approval.Digest, "") })
	}
}

func (d *demo) decide(what, changes string, act func() (*pb.Result, error)) {
	if d.err != nil {
		return
	}
	if r, err := act(); d.check(err) {
		fmt.Printf("  %s: %s\n", what, d.expect(r, changes).Message)
	}
}

func (d *demo) awaitAudit(count string) {
	for range 100 {
		if out := d.airlock("audit", "query", "--json", count); d.err != nil || strings.Contains(out, `"n":1`) || !routine.Sleep(d.ctx, 100*time.Millisecond) {
			return
		}
	}
	d.check(errors.New("the audit did not catch up"))
}

func (d *demo) query(sql string) {
	if d.err == nil {
		fmt.Printf("$ airlock audit query %q\n%s", sql, d.airlock("audit", "query", sql))
	}
}
