package harm

import (
	"fmt"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/secrets"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/internal/tier"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// facts is a report with the policy's view of each change worked out once.
type facts struct {
	report    *work.Report
	request   *pb.Request
	result    *work.Outcome
	workspace string
	policy    *policy.Policy
	ruleTier  tier.Tier
	inImage   bool
	// The checks read changes and losses from here, so that a copy of the facts can hold a subset.
	changes []change
	losses  []*work.Loss
	// named caches the result of words, and searched the answers of searches that may be repeated.
	named    *words
	searched map[string]bool
}

type change struct {
	*pb.Change
	root      string
	protected bool
	loss      loss
}

func (c change) has(mark string) bool { return slices.Contains(c.Marks, mark) }

func gather(j *record.Job, report *work.Report, p *policy.Policy) *facts {
	f := &facts{request: j.GetRequest(), report: report, result: report.GetOutcome(), changes: make([]change, 0, len(report.GetChanges()))}
	f.workspace, f.inImage = f.result.GetWorkspace(), j.GetResult().GetImage() != ""
	f.policy, f.ruleTier, f.losses, f.searched = p, tier.Of(j.GetRuleTier()), report.GetLosses(), map[string]bool{}
	if roots := report.GetRoots(); f.workspace == "" && len(roots) > 0 {
		f.workspace = roots[0]
	}
	protected := func(escaped string) bool {
		return escaped != "" && p.Protected(report.GetHome(), f.rootOf(escaped), text.RawPath(escaped))
	}
	for _, given := range report.GetChanges() {
		c := change{Change: given, root: f.rootOf(given.GetPath()), loss: lossOf(given)}
		c.protected = c.has(work.MarkProtected) || protected(c.Path) || protected(c.OldPath)
		f.changes = append(f.changes, c)
	}
	return f
}

// rootOf returns the writable root that holds a path.
func (f *facts) rootOf(escaped string) string {
	raw := text.RawPath(escaped)
	for _, root := range f.report.GetRoots() {
		if fspath.Within(raw, root) {
			return root
		}
	}
	return f.workspace
}

const (
	maxExamples     = 3
	maxExampleBytes = 120
)

// tally counts what a check saw and keeps the first few as examples.
type tally struct {
	count, bytes int64
	examples     []string
	more         bool
}

func (t *tally) add(example string) {
	t.count++
	switch {
	case slices.Contains(t.examples, example):
	case len(t.examples) < maxExamples:
		t.examples = append(t.examples, example)
	default:
		t.more = true
	}
}

func (t tally) files() string { return text.Count(t.count, "file") }

// finding is nil if nothing was counted. The examples follow the summary.
func (t tally) finding(severity tier.Tier, format string, args ...any) *pb.Finding {
	if t.count == 0 {
		return nil
	}
	shown := make([]string, len(t.examples))
	for i, example := range t.examples {
		// Redaction comes first: a clipped secret would no longer be recognised.
		shown[i] = text.Clip(text.Line(secrets.Redact(example)), 2*maxExampleBytes)
	}
	if t.more {
		shown = append(shown, "…")
	}
	return &pb.Finding{Severity: severity.String(), Detail: fmt.Sprintf(format, args...) + ": " + strings.Join(shown, ", ")}
}

// blocked returns a finding about attempts that had no effect.
func (t tally) blocked(severity tier.Tier, format string, args ...any) *pb.Finding {
	found := t.finding(severity, format, args...)
	if found != nil {
		found.Blocked = true
	}
	return found
}

func (f *facts) tallyChanges(match func(change) bool) (t tally) {
	for _, c := range f.changes {
		if match(c) {
			t.add(f.short(c.Path))
			t.bytes += c.OldSize
		}
	}
	return t
}

// short writes a path of the workspace relative to it.
func (f *facts) short(p string) string {
	if fspath.Within(p, f.workspace) && len(p) > len(f.workspace) {
		return strings.TrimPrefix(p[len(f.workspace):], "/")
	}
	return p
}

// tallyActivity gives each example with the rule that blocked it.
func (f *facts) tallyActivity(match func(*pb.Activity) bool) (t tally) {
	for _, a := range f.report.GetActivity() {
		if !match(a) {
			continue
		}
		example := text.Clip(secrets.Redact(f.short(a.GetTarget())), maxExampleBytes)
		if a.GetKind() == kindRequest {
			example = strings.TrimSpace(method(a) + " " + example)
		}
		if a.GetDetail() != "" {
			example += " (" + a.GetDetail() + ")"
		}
		t.add(example)
	}
	return t
}
