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
	"github.com/airlock/airlock/internal/script"
	"github.com/airlock/airlock/internal/show"
	"github.com/airlock/airlock/producer/client"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func (d *demo) story() {
	heading("A safe command takes the light lane")
	expect(d.send("ls", "Let me see what is here."), pb.ChangeNone)

	// Nothing destructive is sent until a harmless write has stayed in its sandbox.
	heading("A write happens in the sandbox only")
	probe := expect(d.send("touch probe", "A first write."), pb.ChangeHeld)
	d.count("probe", 0)
	decided("first-reviewer rejects", script.Must(d.first.Reject(d.ctx, probe.Id, "not needed")), pb.ChangeDiscarded)

	heading("A dangerous command runs under gVisor, and its impact is measured")
	removal := expect(d.send("rm -rf old_project", "You asked me to clean up old projects."), pb.ChangeHeld)
	d.count("old_project", 847)

	heading("A deletion hidden in a script is held just the same")
	expect(d.send("sh tidy.sh", "Routine tidying."), pb.ChangeHeld)
	d.count("notes", 2)

	heading("One person approves the measured impact")
	d.prompt(removal)
	d.approve(d.first, removal, pb.ChangeApplied)
	d.count("old_project", 0)

	d.coding()

	heading("A protected file needs two people")
	entry := expect(d.send("echo refund,100 >> ledger.csv", "Book the refund."), pb.ChangeHeld)
	d.approve(d.first, entry, pb.ChangeHeld)
	d.approve(d.second, entry, pb.ChangeApplied)

	heading("An applied job can be undone")
	decided("first-reviewer undoes the removal", script.Must(d.first.Undo(d.ctx, removal.Id)), pb.ChangeUndone)
	d.count("old_project", 847)

	heading("ClickHouse has the record")
	d.awaitAudit("SELECT count() AS n FROM jobs WHERE change_status = 'undone'")
	d.query("SELECT command, label, lane, tier, status, change_status FROM jobs ORDER BY submitted_at")
	d.query("SELECT job_id, decision, reviewer, tier FROM approvals ORDER BY recorded_at")
}

// coding works in a session, which is what makes a file the agent's own.
func (d *demo) coding() {
	tidier := d.agent
	d.agent, d.session = d.coder, "coding"
	defer func() { d.agent, d.session = tidier, "" }()

	heading("A coding agent's own scratch file comes and goes without a question")
	expect(d.send("echo try > scratch.txt", "Try something out."), pb.ChangeApplied)
	d.count("scratch.txt", 1)
	expect(d.send("rm scratch.txt", "Clean up after myself."), pb.ChangeApplied)
	d.count("scratch.txt", 0)

	heading("Its overwrite of what people wrote is held")
	expect(d.send("echo done > minutes.txt", "Note that I am done."), pb.ChangeHeld)
}

func heading(title string) { fmt.Printf("\n== %s\n", title) }

// send runs a command and shows its five stages.
func (d *demo) send(command, reason string) *pb.Result {
	fmt.Println("$", command)
	r := script.Must(d.agent.Run(d.ctx, &pb.Request{Command: command, Reason: reason, Session: d.session}))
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
func expect(r *pb.Result, changes string) *pb.Result {
	if r.GetChangeStatus() != changes || r.GetError() != nil {
		script.Check(fmt.Errorf("expected the changes to be %s, but: %s", changes, r.GetMessage()))
	}
	return r
}

// count shows how many files the real path holds.
func (d *demo) count(name string, want int) {
	files := 0
	_ = filepath.WalkDir(filepath.Join(d.work, name), func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() { // a missing path holds none
			files++
		}
		return nil
	})
	fmt.Printf("  real files at %s: %d\n", name, files)
	if files != want {
		script.Check(fmt.Errorf("expected %d files at %s", want, name))
	}
}

// prompt shows what `airlock review` asks, with the answer typed in.
func (d *demo) prompt(r *pb.Result) {
	show.NewPrompt(d.first, strings.NewReader("y\n"), os.Stdout).Ask(d.ctx, []*pb.Result{r})
	fmt.Println("y")
}

func (d *demo) approve(reviewer *client.Client, r *pb.Result, changes string) {
	decided(reviewer.User()+" approves", script.Must(reviewer.Approve(d.ctx, r.Id, r.Approval.Digest, "")), changes)
}

func decided(what string, r *pb.Result, changes string) {
	fmt.Printf("  %s: %s\n", what, expect(r, changes).Message)
}

func (d *demo) awaitAudit(count string) {
	for range 100 {
		if strings.Contains(script.Must(d.stack.Run(d.ctx, "audit", "query", "--json", count)), `"n":1`) {
			return
		}
		time.Sleep(100 * time.Millisecond)
	}
	script.Check(errors.New("the audit did not catch up"))
}

func (d *demo) query(sql string) {
	fmt.Printf("$ airlock audit query %q\n%s", sql, script.Must(d.stack.Run(d.ctx, "audit", "query", sql)))
}
