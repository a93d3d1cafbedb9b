package show

import (
	"cmp"
	"fmt"
	"text/tabwriter"
	"time"

	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Jobs writes a table of jobs.
func (p Printer) Jobs(jobs []*pb.Result) {
	table := tabwriter.NewWriter(p.w, 0, 0, 2, ' ', 0)
	rows := Printer{w: table}
	rows.line("ID\tSENT\tAGENT\tSESSION\tTURN\tSTATUS\tCOMMAND")
	cell := func(s string, width int) string { return cmp.Or(text.Line(text.Clip(s, width)), "-") }
	for _, r := range jobs {
		rows.line("%s\t%s\t%s\t%s\t%s\t%s\t%s", r.Id, r.SubmittedAt.AsTime().Local().Format(time.DateTime), r.Agent,
			cell(r.GetSession(), 64), cell(r.GetTurn(), 40), standing(r), cell(r.Command, 80))
	}
	_ = table.Flush() // as with any other line
}

// standing returns a job's status, with the detail that distinguishes it from other jobs with that status.
func standing(r *pb.Result) string {
	words := r.Status
	if r.Status == pb.StatusCompleted && r.ChangeStatus != pb.ChangeNone {
		words += ", " + r.ChangeStatus
	}
	if r.GetExitCode() != 0 {
		words += fmt.Sprintf(", exit %d", r.GetExitCode())
	}
	if r.GetCheckpoint() {
		words += ", checkpoint"
	} else if r.GetBackground() {
		words += ", background"
	}
	return words
}

// Rewind writes the jobs and the paths of a rewind.
func (p Printer) Rewind(r *pb.Rewind) {
	for _, id := range r.Undone {
		p.field("Undo", id)
	}
	for _, id := range r.Canceled {
		p.field("Cancel", id)
	}
	for _, change := range r.Changes {
		p.Change(change)
	}
	if more := r.TotalChanges - int64(len(r.Changes)); more > 0 {
		p.line("  and %s", text.Count(more, "more path"))
	}
}

// RewindOutcome writes how a rewind ends. An error's own words are left to the caller.
func (p Printer) RewindOutcome(r *pb.Rewind) {
	for _, conflict := range r.Conflicts {
		p.field("Conflict", conflict)
	}
	if r.Error != nil {
		return
	}
	for _, note := range r.Notes {
		p.field("Note", note)
	}
	p.line("%s", text.Line(r.Message))
}
