package audit

import (
	"fmt"
	"reflect"
	"slices"
	"time"
)

// The types of Event.
const (
	TypeJob     = "job"     // a job has a new state
	TypeDetails = "details" // more details of a job, whose state stays
	TypeAdmin   = "admin"   // an admin event that changed no job
)

// Event is one event of the log as the audit has it, and so redacted.
type Event struct {
	Cursor       string    `json:"cursor"`
	Time         time.Time `json:"time"`
	Type         string    `json:"type"`
	JobID        string    `json:"job_id,omitempty"`
	Agent        string    `json:"agent,omitempty"`
	Session      string    `json:"session,omitempty"`
	Command      string    `json:"command,omitempty"`
	Status       string    `json:"status,omitempty"`
	ChangeStatus string    `json:"change_status,omitempty"`
	Tier         string    `json:"tier,omitempty"`

	// These are set if it has a row in admin_events.
	Actor   string `json:"actor,omitempty"`
	Action  string `json:"action,omitempty"`
	Subject string `json:"subject,omitempty"`
	Detail  string `json:"detail,omitempty"`
	Count   uint64 `json:"count,omitempty"`

	// These are its rows in the tables of the same names.
	Activity  []map[string]any `json:"activity,omitempty"`
	Changes   []map[string]any `json:"changes,omitempty"`
	Findings  []map[string]any `json:"findings,omitempty"`
	Approvals []map[string]any `json:"approvals,omitempty"`
}

// String returns the position as a cursor. Cursors sort as their events do.
func (p Position) String() string { return fmt.Sprintf("%013d-%012d", p.Log, p.Sequence) }

// Describe returns what Tail will give for an entry of the log. It needs no ClickHouse.
func Describe(entry Entry) (Event, error) {
	b := (&Store{}).NewBatch()
	if err := b.Add(entry); err != nil {
		return Event{}, err
	}
	jobs := map[string]jobRow{}
	for id, s := range b.states {
		jobs[id] = newJobRow(s.origin, s.job)
	}
	return b.events(jobs)[0], nil
}

// events puts the rows together again, with what the jobs' rows say of their requests. The links are of one log.
func (b *Batch) events(jobs map[string]jobRow) []Event {
	activity, changes := objects(activityTable, b.activity), objects(changesTable, b.changes)
	findings, approvals := objects(findingsTable, b.findings), objects(approvalsTable, b.approvals)
	admin := map[uint64]adminRow{}
	for _, row := range b.admin {
		admin[row.Sequence] = row
	}
	events := make([]Event, len(b.links))
	for i, link := range b.links {
		n, job, kind := link.Sequence, jobs[link.JobID], TypeDetails
		if link.SubmittedAt != nil {
			kind = TypeJob
		} else if link.AdminEvents > 0 {
			kind = TypeAdmin
		}
		events[i] = Event{
			Cursor: Position{link.Log, n}.String(), Time: link.RecordedAt.UTC(), Type: kind, JobID: link.JobID, Agent: link.Agent,
			Session: job.Session, Command: job.Command, Status: link.Status, ChangeStatus: link.ChangeStatus, Tier: link.Tier,
			Actor: admin[n].Actor, Action: admin[n].Action, Subject: admin[n].Subject, Detail: admin[n].Detail, Count: admin[n].Count,
			Activity: activity[n], Changes: changes[n], Findings: findings[n], Approvals: approvals[n],
		}
		if link.Agent == "" { // older links have none
			events[i].Agent = job.Agent
		}
	}
	return events
}

// objects groups rows by their event's sequence, without the columns that only repeat the event's.
func objects[R detail](t table[R], rows []R) map[uint64][]map[string]any {
	repeated := []string{"job_id", "agent", "recorded_at", "sequence", "position"}
	byEvent := map[uint64][]map[string]any{}
	for _, row := range rows {
		object, value, n := map[string]any{}, reflect.ValueOf(row), row.source().Sequence
		for i, column := range t.columns {
			if !slices.Contains(repeated, column) {
				object[column] = plain(value.FieldByIndex(t.fields[i]))
			}
		}
		byEvent[n] = append(byEvent[n], object)
	}
	return byEvent
}
