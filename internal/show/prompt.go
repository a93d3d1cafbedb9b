package show

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/review"
	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// listed is how many paths or activities `details` prints for one job.
const listed = 200

// width is how much of an agent's text the summary shows.
const width = 400

// Source has a job's details. The Go client is one.
type Source interface {
	Request(ctx context.Context, id string) (*pb.Request, error)
	Changes(ctx context.Context, id string, offset int64) (*pb.ChangeList, error)
	Activity(ctx context.Context, id string) ([]*pb.Activity, error)
	Diff(ctx context.Context, w io.Writer, ids ...string) error
	Impact(ctx context.Context, ids ...string) (*pb.Impact, error)
}

// Answer is a reviewer's decision on a batch.
type Answer int

// Later leaves the jobs waiting, and Quit leaves the remaining ones too.
const (
	Quit Answer = iota
	Later
	Yes
	No
)

// Prompt asks a person about held jobs.
type Prompt struct {
	Printer
	source Source
	in     *bufio.Reader
}

// NewPrompt reads answers from in and writes questions to out.
func NewPrompt(source Source, in io.Reader, out io.Writer) *Prompt {
	return &Prompt{New(out), source, bufio.NewReader(in)}
}

// Ask shows a batch and waits for a decision. Words after "y" or "n" are a comment.
func (p *Prompt) Ask(ctx context.Context, batch []*pb.Result) (answer Answer, comment string) {
	p.summary(ctx, batch)
	for {
		line, ok := p.read(ctx, p.styled(bold, "AWAITING APPROVAL (y/n/details):"))
		if !ok {
			return Quit, ""
		}
		word, comment, _ := strings.Cut(strings.TrimSpace(strings.ToValidUTF8(line, "?")), " ")
		switch strings.ToLower(word) {
		case "y", "yes":
			return Yes, strings.TrimSpace(comment)
		case "n", "no":
			return No, strings.TrimSpace(comment)
		case "s", "skip":
			return Later, ""
		case "q", "quit":
			return Quit, ""
		case "d", "details":
			if err := p.details(ctx, batch); err != nil {
				p.line("Could not read all details: %s", text.Line(err.Error()))
			}
			p.summary(ctx, batch)
		default:
			p.line(`y approves; n rejects, with any words after it as a comment; details shows more; skip or quit leaves it waiting.`)
		}
	}
}

// Confirm asks for the second approval. It does not accept "y", so that nobody confirms out of habit.
func (p *Prompt) Confirm(ctx context.Context, r *pb.Result) bool {
	line, _ := p.read(ctx, p.styled(red, "This job is "+r.Tier+".")+` Type "confirm" to let it happen, or anything else to leave it waiting:`)
	return strings.EqualFold(strings.TrimSpace(line), "confirm")
}

// read asks a question, and returns the next line. It is false at the end of the input.
func (p *Prompt) read(ctx context.Context, question string) (line string, ok bool) {
	_, _ = fmt.Fprint(p.w, question, " ")
	lines := make(chan string, 1)
	go func() {
		line, _ := p.in.ReadString('\n') // it is empty only at the end of the input
		lines <- line
	}()
	select {
	case line = <-lines:
	case <-ctx.Done():
	}
	if line == "" {
		p.line("")
	}
	return line, line != ""
}

// summary clips the agent's words, so that they cannot push the impact off the screen.
func (p *Prompt) summary(ctx context.Context, batch []*pb.Result) {
	r, label := batch[0], func(s string) string { return p.styled(bold, s) }
	p.line("")
	if len(batch) > 1 {
		p.line("%s  %s wants to apply %s:", label("AGENT:"), r.Agent, text.Count(int64(len(batch)), "command"))
		for _, r := range batch {
			p.line("          %s", text.Line(text.Clip(r.Command, width/4)))
		}
		if impact, err := p.source.Impact(ctx, IDs(batch)...); err != nil {
			p.line("%s Unknown: %s", label("Impact:"), text.Line(err.Error()))
		} else {
			p.line("%s %s, in all.", label("Impact:"), review.Impact(impact))
		}
		for _, r := range batch {
			p.warnings(r)
		}
		return
	}
	p.line("%s  %s wants to run: %s", label("AGENT:"), r.Agent, text.Line(text.Clip(r.Command, width)))
	p.line("%s %s", label("Reason:"), cmp.Or(text.Line(text.Clip(r.Reason, width)), "(none given)"))
	p.line("%s %s.", label("Impact:"), text.Line(review.Effect(r)))
	p.warnings(r)
	if a := r.Approval; a.GetGate() == policy.GateConfirm {
		p.line("%s   %s, so you must approve it and then confirm.", label("Tier:"), r.Tier)
	} else if a.GetRequired() > 1 {
		p.line("%s   %s, so two people must approve; %d so far.", label("Tier:"), r.Tier, len(a.Approvers))
	}
}

func (p *Prompt) warnings(r *pb.Result) {
	for _, f := range r.Findings {
		if worthAWarning(f) {
			p.line("%s  %s", p.styled(red, "Found:"), text.Line(text.Clip(f.Detail, width)))
		}
	}
	if r.GetNoUndo() {
		p.line("%s   This is too large to be undone.", p.styled(red, "Undo:"))
	}
}

// worthAWarning picks the findings that the impact does not already state.
func worthAWarning(f *pb.Finding) bool {
	return f.Severity != pb.TierLow && f.Check != pb.CheckDelete && f.Check != pb.CheckMassDelete && f.Check != pb.CheckNetworkApproval
}

func (p *Prompt) details(ctx context.Context, batch []*pb.Result) error {
	for _, r := range batch {
		p.line("")
		p.Result(r)
		request, err := p.source.Request(ctx, r.Id)
		if err != nil {
			return err
		}
		p.Request(r, request)
		changes, err := p.source.Changes(ctx, r.Id, 0)
		if err != nil {
			return err
		}
		p.line("%s", p.styled(bold, "Files"))
		shown := changes.Changes[:min(len(changes.Changes), listed)]
		for _, c := range shown {
			p.Change(c)
		}
		p.more(changes.Total-int64(len(shown)), "airlock diff --files "+r.Id)
		activity, err := p.source.Activity(ctx, r.Id)
		if err != nil {
			return err
		}
		p.line("%s", p.styled(bold, "Activity"))
		for _, a := range activity[:min(len(activity), listed)] {
			p.Activity(a)
		}
		p.more(int64(len(activity)-listed), "airlock show --activity "+r.Id)
	}
	p.line("%s", p.styled(bold, "Diff"))
	diff := p.Diff()
	return errors.Join(p.source.Diff(ctx, diff, IDs(batch)...), diff.Close())
}

func (p *Prompt) more(n int64, command string) {
	if n > 0 {
		p.line("  and %d more: see '%s'", n, command)
	}
}
