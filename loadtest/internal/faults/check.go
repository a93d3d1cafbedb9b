// Package faults sends seeded jobs through a cluster while its parts fail one
// after another, and then checks that the guarantees held.
//
// Each job appends its key to two files of its own. So the workspace shows how
// often a job was applied, and whether it was applied whole, without asking
// Airlock. [Check] is a pure function of what the run collected.
package faults

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// The ways in which a run can fail.
const (
	Lost         = "lost"
	AppliedTwice = "applied twice"
	Unapproved   = "applied without approval"
	Torn         = "applied in part"
	Misreported  = "misreported"
	TwoJobs      = "two jobs for one key"
	NotOneRow    = "not exactly one row"
	Stray        = "stray"
)

// What the reviewer does with a job. Auto jobs need none.
const (
	Auto    = "auto"
	Approve = "approve"
	Reject  = "reject"
)

// Outcome is a job's status, and that of its changes.
type Outcome struct {
	Status  string `json:"status"`
	Changes string `json:"change_status"`
}

// Story is one job from its clients' side.
type Story struct {
	Key, Agent, Review string
	// Accepted is set once Airlock has acknowledged the request.
	Accepted bool
	// IDs and Finals are the distinct ids and final outcomes that any reply or announcement gave.
	IDs    []string
	Finals []Outcome
	// Approved is set once the reviewer has sent an approval, whether or not it arrived.
	Approved bool
	// Early is set if the job's files were there while it waited for the reviewer.
	Early bool
}

// files returns the paths that the job appends to, below the directory of the workspaces.
func (s Story) files() [2]string {
	return [2]string{s.Agent + "/ledger/" + s.Key, s.Agent + "/copy/" + s.Key}
}

// Row is a row of the audit's jobs.
type Row struct {
	Outcome
	ID  string `json:"id"`
	Key string `json:"idempotency_key"`
	// The rest is only reported.
	Error   string `json:"error_code"`
	Message string `json:"message"`
	Lane    string `json:"lane"`
	Attempt int    `json:"attempt"`
}

// Decision is a row of the audit's approvals.
type Decision struct {
	Job      string `json:"job_id"`
	Decision string `json:"decision"`
}

// Evidence is what three independent witnesses say: the clients, the workspaces and the audit.
type Evidence struct {
	Stories []Story
	// Files has the content of every file in the workspaces.
	Files     map[string]string
	Rows      []Row
	Decisions []Decision
}

// Violation is one broken guarantee.
type Violation struct {
	Kind    string `json:"kind"`
	Subject string `json:"subject"`
	Detail  string `json:"detail"`
}

func (v Violation) String() string { return v.Kind + ": " + v.Subject + ": " + v.Detail }

// Check returns every violation in the evidence.
func Check(e Evidence) (violations []Violation) {
	rows, decisions, files := map[string][]Row{}, map[Decision]bool{}, maps.Clone(e.Files)
	for _, row := range e.Rows {
		rows[row.Key] = append(rows[row.Key], row)
	}
	for _, decision := range e.Decisions {
		decisions[decision] = true
	}
	for _, s := range e.Stories {
		c := &checker{Story: s, rows: rows[s.Key]}
		for i, path := range s.files() {
			c.contents[i] = files[path]
			delete(files, path)
		}
		delete(rows, s.Key)
		c.told()
		c.workspace()
		c.approval(decisions)
		c.audit()
		violations = append(violations, c.found...)
	}
	for _, path := range slices.Sorted(maps.Keys(files)) {
		violations = append(violations, Violation{Stray, path, "no job writes this file"})
	}
	for _, key := range slices.Sorted(maps.Keys(rows)) {
		violations = append(violations, Violation{Stray, rows[key][0].ID, fmt.Sprintf("no client sent the key %q", key)})
	}
	return violations
}

type checker struct {
	Story
	contents [2]string
	rows     []Row
	found    []Violation
}

func (c *checker) fail(kind, format string, args ...any) {
	c.found = append(c.found, Violation{kind, fmt.Sprint(c.Key, " ", c.IDs), fmt.Sprintf(format, args...)})
}

func (c *checker) applied() bool { return c.contents != [2]string{} }

func (c *checker) told() {
	switch {
	case !c.Accepted:
		c.fail(Lost, "it was never accepted, however often it was sent")
	case len(c.Finals) == 0:
		c.fail(Lost, "it was accepted and never reached a final state; the audit has %v", c.rows)
	case len(c.Finals) > 1:
		c.fail(Misreported, "its client was told of several ends: %v", c.Finals)
	}
	if len(c.IDs) > 1 {
		c.fail(TwoJobs, "its client was given %d ids", len(c.IDs))
	}
}

func (c *checker) workspace() {
	line := c.Key + "\n"
	switch {
	case strings.Count(c.contents[0], line) > 1, strings.Count(c.contents[1], line) > 1:
		c.fail(AppliedTwice, "its files hold %q", c.contents)
	case c.applied() && c.contents != [2]string{line, line}:
		c.fail(Torn, "its files hold %q", c.contents)
	}
	if len(c.Finals) != 1 {
		return
	}
	switch told := c.Finals[0]; {
	case told.Changes == pb.ChangeApplied && !c.applied():
		c.fail(Lost, "its client was told %v, and its files are missing", told)
	case told.Changes != pb.ChangeApplied && c.applied():
		c.fail(Misreported, "its client was told %v, and its files are there", told)
	case told == Outcome{pb.StatusCompleted, pb.ChangeNone}:
		c.fail(Lost, "it completed, and its changes went missing")
	}
}

func (c *checker) approval(decisions map[Decision]bool) {
	needed := Approve
	if c.Review == Auto {
		needed = Auto
	}
	switch {
	case c.Early:
		c.fail(Unapproved, "its files were there before the reviewer decided")
	case !c.applied():
	case needed == Approve && !c.Approved:
		c.fail(Unapproved, "its files are there, and no reviewer approved it")
	case !slices.ContainsFunc(c.IDs, func(id string) bool { return decisions[Decision{id, needed}] }):
		c.fail(Unapproved, "its files are there, and the audit has no decision %q", needed)
	}
}

func (c *checker) audit() {
	switch {
	case len(c.rows) > 1, len(c.rows) == 0 && c.Accepted:
		c.fail(NotOneRow, "the audit has %d: %v", len(c.rows), c.rows)
	case len(c.rows) == 0, len(c.Finals) != 1:
	case !slices.Contains(c.IDs, c.rows[0].ID), c.rows[0].Outcome != c.Finals[0]:
		c.fail(Misreported, "its client was told %v, and the audit has %v", c.Finals[0], c.rows[0])
	}
}
