// Package show writes jobs for people at a terminal, and asks reviewers for
// their decisions. Whatever came from an agent or a sandbox is escaped here, so
// that it cannot redraw the screen or pose as Airlock's own lines.
package show

import (
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"golang.org/x/term"

	"github.com/airlock/airlock/internal/caller"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/review"
	"github.com/airlock/airlock/internal/secrets"
	"github.com/airlock/airlock/internal/shell"
	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Printer writes lines to a terminal or a file.
type Printer struct {
	w      io.Writer
	colour bool
}

// New returns a printer, which uses colour only on a terminal.
func New(w io.Writer) Printer {
	return Printer{w, Terminal(w) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"}
}

// Terminal reports whether a stream is one.
func Terminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// Styles, as SGR codes.
const (
	bold   = "1"
	red    = "31"
	green  = "32"
	yellow = "33"
)

func (p Printer) styled(style, s string) string {
	if !p.colour {
		return s
	}
	return "\x1b[" + style + "m" + s + "\x1b[0m"
}

func (p Printer) line(format string, args ...any) { _, _ = fmt.Fprintf(p.w, format+"\n", args...) }

func (p Printer) field(name, value string) {
	if value != "" {
		p.line("%s %s", p.styled(bold, fmt.Sprintf("%-10s", name)), text.Line(value))
	}
}

// Result writes all that a result says, apart from its output.
func (p Printer) Result(r *pb.Result) {
	p.field("Job", r.Id)
	p.field("Agent", r.Agent)
	p.field("Command", r.Command)
	p.field("Reason", r.Reason)
	p.field("Workspace", r.Workspace)
	p.field("Session", r.GetSession())
	p.field("Turn", r.GetTurn())
	p.field("Status", r.Status+", changes "+r.ChangeStatus)
	if v := r.Verdict; v != nil {
		p.field("Verdict", strings.TrimSuffix(fmt.Sprintf("%s (%.2f), predicted %s: %s", v.Label, v.Score, v.Tier, strings.Join(v.Reasons, "; ")), ": "))
		p.field("Lane", r.Lane+" ("+r.LaneReason+")")
	}
	p.field("Image", strings.TrimSpace(r.GetImage()+" "+r.GetImageDigest()))
	if r.ExitCode != nil {
		p.field("Exit code", fmt.Sprint(*r.ExitCode))
	}
	p.field("Tier", r.Tier)
	if r.ChangeStatus != pb.ChangeNone || r.Approval != nil {
		p.field("Impact", review.Effect(r))
	}
	for _, request := range r.Approval.GetRequests() {
		p.field("Opens", review.Request(request))
	}
	for _, request := range r.Approval.GetOpened() {
		p.field("Open", review.Request(request))
	}
	for _, f := range r.Findings {
		p.field("Finding", finding(f))
	}
	if a := r.Approval; a.GetRequired() > 0 {
		p.field("Approvals", strings.TrimSpace(fmt.Sprintf("%d of %d %s", len(a.Approvers), a.Required, strings.Join(a.Approvers, ", "))))
		p.field("Digest", a.Digest)
		if r.Status == pb.StatusAwaitingApproval {
			for _, effect := range a.Effects {
				p.field("To grant", effect.Description)
			}
			p.field("Expires", a.ExpiresAt.AsTime().Local().Format(time.DateTime))
		}
	}
	p.field("Unenforced", strings.Join(r.Unenforced, "; "))
	p.field("Files", strings.Join(r.Files, ", "))
	p.field("Message", r.Message)
}

// Request writes what a job was sent with, beyond what its result says.
func (p Printer) Request(r *pb.Result, q *pb.Request) {
	if whole := shell.CommandLine(q); whole != r.Command {
		p.field("In full", whole)
	}
	p.field("Directory", q.Cwd)
	for _, name := range slices.Sorted(maps.Keys(q.Env)) {
		p.field("Variable", name+"="+q.Env[name])
	}
	for _, name := range slices.Sorted(maps.Keys(q.CallerEnv)) {
		if !caller.Harmless(name, q.CallerEnv[name]) {
			p.field("Inherited", secrets.Redact(name+"="+q.CallerEnv[name]))
		}
	}
	p.field("Input", string(protocol.Bytes(q.Stdin, q.StdinBase64)))
	for _, name := range slices.Sorted(maps.Keys(q.Files)) {
		p.field("File", name+": "+q.Files[name])
	}
}

func finding(f *pb.Finding) string {
	blocked := ""
	if f.Blocked {
		blocked = ", blocked"
	}
	return fmt.Sprintf("%s (%s, %s%s): %s", f.Check, f.Severity, f.Layer, blocked, f.Detail)
}

// Pending writes a table of the jobs that wait.
func (p Printer) Pending(waiting []*pb.Result) {
	table := tabwriter.NewWriter(p.w, 0, 0, 2, ' ', 0)
	rows := Printer{w: table}
	rows.line("ID\tAGENT\tTIER\tAPPROVALS\tIMPACT\tCOMMAND")
	for _, r := range waiting {
		rows.line("%s\t%s\t%s\t%d of %d\t%s\t%s", r.Id, r.Agent, r.Tier, len(r.Approval.GetApprovers()), r.Approval.GetRequired(),
			text.Line(text.Clip(review.Effect(r), 60)), text.Line(text.Clip(r.Command, 60)))
	}
	_ = table.Flush() // as with any other line
}

// Activity writes one thing that a job did or tried.
func (p Printer) Activity(a *pb.Activity) {
	word, why := p.styled(green, "ALLOWED"), ""
	if a.Blocked {
		word, why = p.styled(red, "BLOCKED"), " ["+strings.TrimSuffix(a.Layer+": "+a.Detail, ": ")+"]"
	}
	what := a.Target
	switch {
	case a.Kind == "exec" && len(a.Args) > 0:
		what = shell.Join(a.Args)
	case len(a.Args) > 0:
		what = strings.Join(a.Args, " ") + " " + a.Target
	}
	p.line("%s %s %s %s %-7s %s", a.Time.AsTime().Local().Format(time.TimeOnly), word, a.Agent, a.JobId, text.Line(a.Kind), text.Line(text.Clip(what, 300)+why))
}

// Change writes one path of a change set.
func (p Printer) Change(c *pb.Change) {
	style, path := yellow, c.Path
	switch c.Op {
	case pb.OpCreated:
		style = green
	case pb.OpDeleted:
		style = red
	case pb.OpRenamed:
		path = c.OldPath + " -> " + c.Path
	}
	switch {
	case c.Kind == pb.KindDirectory:
		path += "/"
	case c.LinkTarget != "":
		path += " (link to " + c.LinkTarget + ")"
	case c.Op == pb.OpDeleted:
		path += " (" + text.Bytes(c.OldSize) + ")"
	default:
		path += " (" + text.Bytes(c.Size) + ")"
	}
	p.line("  %s %s", p.styled(style, fmt.Sprintf("%-8s", c.Op)), text.Line(path))
}
