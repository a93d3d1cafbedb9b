package audit

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/airlock/airlock/internal/joblog"
	"github.com/airlock/airlock/internal/record"
)

// noHash replaces the previous event's hash if there is no such event, or the log has dropped it.
var noHash = strings.Repeat("\x00", sealSize)

// Entry is an event as the event log holds it.
type Entry struct {
	// Log tells event logs apart, since a new one counts from 1 again.
	Log, Sequence uint64
	Time          time.Time
	// Data is the stored event, and Previous the one before it, if the log has that.
	Data, Previous []byte
}

// Batch gathers the rows of events, to be written together.
type Batch struct {
	store      *Store
	keepOutput bool
	sealer     *sealer
	states     map[string]state // a job's earlier states would only be replaced
	activity   []activityRow
	changes    []changeRow
	findings   []findingRow
	approvals  []approvalRow
	admin      []adminRow
	policies   map[string]policyRow
	links      []linkRow
}

type state struct {
	job *record.Job
	origin
}

// NewBatch returns an empty batch.
func (s *Store) NewBatch() *Batch {
	return &Batch{store: s, sealer: s.sealer(), states: map[string]state{}, policies: map[string]policyRow{}}
}

// Add takes in an event. It fails only if this release cannot read the event.
func (b *Batch) Add(entry Entry) error {
	event, err := joblog.Decode(entry.Data)
	if err != nil {
		return err
	}
	from := origin{JobID: event.JobId, Agent: event.Agent, Attempt: event.Attempt, RecordedAt: storable(entry.Time), Sequence: entry.Sequence}
	link := linkRow{
		Log: entry.Log, Sequence: entry.Sequence, RecordedAt: from.RecordedAt, JobID: event.JobId, Agent: event.Agent,
		Activity: uint32(len(event.Activity)), Changes: uint32(len(event.Changes)),
		Findings: uint32(len(event.Findings)), Approvals: uint32(len(event.Decisions)),
		Hash: b.sealer.sum("event", entry.Data), Previous: noHash,
	}
	if entry.Previous != nil {
		link.Previous = b.sealer.sum("event", entry.Previous)
	}
	if job := event.Job; job.GetResult() != nil {
		link.SubmittedAt = new(submittedAt(job))
		link.Status, link.ChangeStatus, link.Tier = job.Result.Status, job.Result.ChangeStatus, tierOf(job)
		b.addPolicy(&link, event.Agent, job.PolicyVersion, job.Policy)
		if entry.Sequence > b.states[event.JobId].Sequence {
			b.states[event.JobId] = state{job, from}
		}
	}
	if a := event.Admin; a != nil {
		link.AdminEvents, b.admin = 1, append(b.admin, newAdminRow(from, a))
		b.addPolicy(&link, a.Subject, a.PolicyVersion, a.Policy)
	}
	b.links = append(b.links, link)
	b.activity = appendRows(b.activity, from, event.Activity, newActivityRow)
	b.changes = appendRows(b.changes, from, event.Changes, newChangeRow)
	b.findings = appendRows(b.findings, from, event.Findings, newFindingRow)
	b.approvals = appendRows(b.approvals, from, event.Decisions, func(from origin, d *record.Decision) approvalRow {
		return newApprovalRow(from, d, event)
	})
	return nil
}

// addPolicy keeps the text of a policy. It is also taken from jobs, since built-in policies have no policy_add event.
func (b *Batch) addPolicy(link *linkRow, agent, version string, text []byte) {
	if version == "" || len(text) == 0 {
		return
	}
	link.PolicyVersion = version
	if _, seen := b.policies[version]; !seen {
		b.policies[version] = policyRow{Version: version, Agent: agent, Text: string(text)}
	}
}

// writePolicies stores the policies that are new. Nearly always none is, and a read costs less than a write.
func (b *Batch) writePolicies(ctx context.Context) error {
	if len(b.policies) == 0 {
		return nil
	}
	var stored []policyRow
	err := b.store.conn.Select(ctx, &stored, "SELECT version FROM airlock.policies_stored WHERE version IN (?)", slices.Collect(maps.Keys(b.policies)))
	if err != nil {
		return fmt.Errorf("read the policies' versions: %w", err)
	}
	for _, row := range stored {
		delete(b.policies, row.Version)
	}
	var rows []policyRow
	for _, row := range b.policies {
		row.Text = redactJSON(row.Text)
		rows = append(rows, row)
	}
	return policiesTable.insert(ctx, b.store, rows)
}

func appendRows[D, R any](rows []R, from origin, details []D, row func(origin, D) R) []R {
	for i, detail := range details {
		from.Position = uint32(i)
		rows = append(rows, row(from, detail))
	}
	return rows
}

// Write returns once every row is on disk. After an error, write the same events again.
func (b *Batch) Write(ctx context.Context) error {
	states := make([]jobRow, 0, len(b.states))
	for _, s := range b.states {
		row := newJobRow(s.origin, s.job)
		if r := s.job.Result; b.keepOutput {
			row.Stdout, row.Stderr = redactOutput(r.Stdout), redactOutput(r.Stderr)
		}
		states = append(states, row)
	}
	// The order matters: details are written before their job's state, and all rows before the links that count them.
	for _, insert := range []func() error{
		func() error { return activityTable.insert(ctx, b.store, b.activity) },
		func() error { return changesTable.insert(ctx, b.store, b.changes) },
		func() error { return findingsTable.insert(ctx, b.store, b.findings) },
		func() error { return approvalsTable.insert(ctx, b.store, b.approvals) },
		func() error { return b.writePolicies(ctx) },
		func() error { return adminTable.insert(ctx, b.store, b.admin) },
		func() error { return jobsTable.insert(ctx, b.store, states) },
		func() error { return chainTable.insert(ctx, b.store, b.links) },
	} {
		if err := insert(); err != nil {
			return err
		}
	}
	return nil
}
