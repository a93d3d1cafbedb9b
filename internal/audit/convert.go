package audit

import (
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"time"

	"github.com/oklog/ulid/v2"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/secrets"
	"github.com/airlock/airlock/internal/shell"
	"github.com/airlock/airlock/internal/tier"
	"github.com/airlock/airlock/internal/wirejson"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// year2200 is the latest time that a column holds, in Unix seconds.
const year2200 = 7258118400

// storable brings a time within what a column holds, so that no event can fail an insert.
func storable(t time.Time) time.Time {
	if t.Unix() < 0 || t.Unix() > year2200 {
		return time.Unix(0, 0).UTC()
	}
	return t.Truncate(time.Microsecond).UTC()
}

func optional(t *timestamppb.Timestamp) *time.Time {
	if t == nil {
		return nil
	}
	return new(storable(t.AsTime()))
}

// submittedAt picks the job's partition, so it must be the same in all its states.
func submittedAt(job *record.Job) time.Time {
	at := job.Result.GetSubmittedAt()
	if id, err := ulid.Parse(job.ID()); at == nil && err == nil {
		return storable(id.Timestamp())
	}
	return storable(at.AsTime())
}

func redactEach(texts []string) []string {
	redacted := make([]string, len(texts))
	for i, s := range texts {
		redacted[i] = secrets.Redact(s)
	}
	return redacted
}

// command redacts the parts before they are quoted, which could hide a secret's shape.
func command(job *record.Job) string {
	q := job.GetRequest()
	if q == nil {
		return secrets.Redact(job.Result.Command)
	}
	return shell.CommandLine(&pb.Request{
		Command: secrets.Redact(q.Command), Argv: secrets.RedactArgs(q.Argv), Code: secrets.Redact(q.Code), Language: q.Language,
	})
}

// A job's result keeps no approval of network requests that has passed. Its row adds their tier, gate and approvers.

func tierOf(job *record.Job) string {
	if tier.Of(job.NetworkTier) > tier.Of(job.Result.Tier) {
		return job.NetworkTier
	}
	return job.Result.Tier
}

func gateOf(job *record.Job) string {
	if tierOf(job) != job.Result.Tier {
		return job.NetworkGate
	}
	return cmp.Or(job.Result.GetApproval().GetGate(), job.NetworkGate)
}

func approversOf(job *record.Job) (names []string) {
	for _, name := range slices.Concat(job.NetworkApprovers, job.Result.GetApproval().GetApprovers()) {
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

func newJobRow(from origin, job *record.Job) jobRow {
	q, r, redact := job.GetRequest(), job.Result, secrets.Redact
	verdict, impact, usage, timings := r.GetVerdict(), r.GetImpact(), r.GetUsage(), r.GetTimings()
	return jobRow{
		ID: from.JobID, Agent: from.Agent, RecordedAt: from.RecordedAt, Sequence: from.Sequence,

		Command: command(job), Reason: redact(r.Reason), Workspace: redact(r.Workspace), Cwd: redact(q.GetCwd()),
		Session: redact(r.GetSession()), IdempotencyKey: redact(r.GetIdempotencyKey()), Priority: redact(q.GetPriority()), DryRun: q.GetDryRun(),
		Turn: redact(q.GetTurn()), Background: q.GetBackground() || r.GetBackground(), Traceparent: job.Traceparent, SentBy: redact(job.SentBy),

		Status: r.Status, ChangeStatus: r.ChangeStatus, ExitCode: r.ExitCode,
		ErrorCode: r.GetError().GetCode(), Message: redact(r.Message), LimitHit: r.GetLimit(),

		Label: verdict.GetLabel(), Score: verdict.GetScore(), Category: verdict.GetCategory(), VerdictReasons: redactEach(verdict.GetReasons()),
		PredictedTier: verdict.GetTier(), MeasuredTier: job.MeasuredTier, Tier: tierOf(job), Lane: r.Lane, LaneReason: redact(r.LaneReason),

		Image: r.GetImage(), ImageDigest: r.GetImageDigest(),
		ModelVersion: verdict.GetModel(), PolicyVersion: job.PolicyVersion, Pool: job.Pool, Worker: job.Worker,
		Attempt: job.Attempt, Crashes: job.Crashes, WroteNetwork: job.WroteNetwork, Unenforced: r.Unenforced,
		ChangeDigest: job.ChangeDigest, Gate: gateOf(job), Approvers: approversOf(job),

		FilesCreated: impact.GetFilesCreated(), FilesModified: impact.GetFilesModified(),
		FilesRenamed: impact.GetFilesRenamed(), FilesDeleted: impact.GetFilesDeleted(),
		BytesWritten: impact.GetBytesWritten(), BytesDeleted: impact.GetBytesDeleted(), BytesReplaced: impact.GetBytesReplaced(),
		StdoutBytes: r.StdoutBytes, StderrBytes: r.StderrBytes, StdoutSHA256: job.StdoutSha256, StderrSHA256: job.StderrSha256,

		CPUSeconds: usage.GetCpuSeconds(), PeakMemoryBytes: usage.GetPeakMemoryBytes(), EgressBytes: usage.GetEgressBytes(),
		ActivityDropped: usage.GetActivityDropped(), Spend: usage.GetSpend(),

		SubmittedAt: submittedAt(job), QueuedAt: optional(job.QueuedAt), StartedAt: optional(job.StartedAt), RanAt: optional(job.RanAt),
		CheckedAt: optional(job.CheckedAt), DecidedAt: optional(job.DecidedAt), AppliedAt: optional(job.AppliedAt), FinishedAt: optional(job.FinishedAt),

		IntakeMs: timings.GetIntakeMs(), ClassifyMs: timings.GetClassifyMs(), QueueMs: timings.GetQueueMs(),
		SandboxMs: timings.GetSandboxMs(), CommandMs: timings.GetCommandMs(), MonitorMs: timings.GetMonitorMs(), Cold: timings.GetCold(),
	}
}

func newActivityRow(from origin, a *pb.Activity) activityRow {
	at := from.RecordedAt
	if a.Time != nil {
		at = storable(a.Time.AsTime())
	}
	return activityRow{
		origin: from, Time: at, Kind: a.Kind, Layer: a.Layer, Blocked: a.Blocked, Target: secrets.Redact(a.Target),
		Args: secrets.RedactArgs(a.Args), Detail: secrets.Redact(a.Detail), BytesSent: a.BytesSent, BytesReceived: a.BytesReceived,
	}
}

func newChangeRow(from origin, c *pb.Change) changeRow {
	return changeRow{
		origin: from, Path: secrets.Redact(c.Path), Op: c.Op, Kind: c.Kind, OldPath: secrets.Redact(c.OldPath),
		Size: c.Size, OldSize: c.OldSize, Mode: c.Mode, OldMode: c.OldMode,
		Hash: c.Hash, LinkTarget: secrets.Redact(c.LinkTarget), Marks: c.Marks, MetadataOnly: c.MetadataOnly,
	}
}

func newFindingRow(from origin, f *pb.Finding) findingRow {
	return findingRow{origin: from, Check: f.Check, Severity: f.Severity, Layer: f.Layer, Blocked: f.Blocked, Detail: secrets.Redact(f.Detail)}
}

func newApprovalRow(from origin, d *record.Decision, event *record.Event) approvalRow {
	row := approvalRow{
		origin: from, Decision: d.Decision, Reviewer: d.Reviewer, Kind: d.Kind, Digest: d.Digest, Tier: d.Tier, Comment: secrets.Redact(d.Comment),
	}
	if since := event.GetJob().GetCheckedAt(); since != nil {
		row.WaitedSeconds = max(event.Time.AsTime().Sub(since.AsTime()).Seconds(), 0)
	}
	return row
}

func newAdminRow(from origin, a *record.Admin) adminRow {
	return adminRow{
		origin: from, Time: from.RecordedAt, Actor: secrets.Redact(a.Actor), Action: a.Action, Subject: secrets.Redact(a.Subject),
		Detail: secrets.Redact(a.Detail), Count: max(a.Count, 1), PolicyVersion: a.PolicyVersion,
	}
}

var jsonString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

// redactJSON redacts each string by itself, so that the document stays valid and is otherwise the same to the byte.
func redactJSON(document string) string {
	return jsonString.ReplaceAllStringFunc(document, func(quoted string) string {
		var s string
		if json.Unmarshal([]byte(quoted), &s) == nil && secrets.Redact(s) != s {
			return string(wirejson.Must(secrets.Redact(s)))
		}
		return quoted
	})
}

// cutWords matches the line that stands for the middle of a long output, with the words that it cut, and the rest of
// a key whose first line it took.
var cutWords = regexp.MustCompile(`\S*(\n\[… \d+ bytes left out[^\n]*\n)\S*(?:[\sA-Za-z0-9+/=]*-----END [A-Z ]*-*)?`)

// redactOutput redacts an output and drops the cut words, since half a secret cannot be recognised.
func redactOutput(output string) string {
	return cutWords.ReplaceAllString(secrets.Redact(output), "$1")
}
