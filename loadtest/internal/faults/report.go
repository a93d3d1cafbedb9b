package faults

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Step is one fault as it happened.
type Step struct {
	Fault string  `json:"fault"`
	At    float64 `json:"at_seconds"`
	// InFlight counts the jobs under way when it struck, and Ended those that ended while it lasted.
	InFlight int   `json:"in_flight"`
	Ended    int64 `json:"ended"`
}

// Report is what a run showed.
type Report struct {
	Seed    uint64  `json:"seed"`
	Jobs    int     `json:"jobs"`
	Seconds float64 `json:"seconds"`
	Steps   []Step  `json:"steps"`
	// Outcomes counts the audit's rows by status, change status, error and innermost cause. Causes has one whole message for each.
	Outcomes map[string]int    `json:"outcomes"`
	Causes   map[string]string `json:"causes"`
	Lanes    map[string]int    `json:"lanes"`
	// Reruns counts the jobs that ran again after losing a worker.
	Reruns int `json:"reruns"`
	// Retries counts the requests that were refused or went unanswered, and
	// NotFound those that were told that an accepted job does not exist.
	Retries  int64 `json:"retries"`
	NotFound int64 `json:"not_found"`
	// Events counts the links of the audit's chain that were verified.
	Events     int64       `json:"events"`
	Violations []Violation `json:"violations"`
	Evidence   Evidence    `json:"-"`
}

func (r *Report) sum(e Evidence) {
	r.Evidence, r.Jobs, r.Violations = e, len(e.Stories), Check(e)
	r.Outcomes, r.Causes, r.Lanes = map[string]int{}, map[string]string{}, map[string]int{}
	for _, row := range e.Rows {
		outcome := row.Status + ", changes " + row.Changes
		if row.Error != "" {
			outcome += ", " + row.Error
			// One code has many causes, and the expected one must not hide the rest.
			if at := strings.LastIndex(row.Message, ": "); at >= 0 && row.Error != pb.CodeDeadLetter {
				outcome += row.Message[at:]
			}
			r.Causes[outcome] = row.Message
		}
		r.Outcomes[outcome]++
		r.Lanes[row.Lane]++
		if row.Attempt > 1 {
			r.Reruns++
		}
	}
}

func (r *Report) String() string {
	const shown = 20
	var b strings.Builder
	fmt.Fprintf(&b, "%d jobs and %d faults in %.0f s, seed %d\n", r.Jobs, len(r.Steps), r.Seconds, r.Seed)
	for _, outcome := range slices.Sorted(maps.Keys(r.Outcomes)) {
		fmt.Fprintf(&b, "%7d %s\n", r.Outcomes[outcome], outcome)
		if cause := r.Causes[outcome]; cause != "" {
			fmt.Fprintf(&b, "        such as: %s\n", cause)
		}
	}
	for _, lane := range slices.Sorted(maps.Keys(r.Lanes)) {
		fmt.Fprintf(&b, "%7d in the %s lane\n", r.Lanes[lane], lane)
	}
	fmt.Fprintf(&b, "%7d ran again after losing a worker\n%7d requests were sent again, %d of them after not_found\n", r.Reruns, r.Retries, r.NotFound)
	fmt.Fprintf(&b, "%7d events verified in the audit\n%7d violations\n", r.Events, len(r.Violations))
	for _, v := range r.Violations[:min(len(r.Violations), shown)] {
		fmt.Fprintf(&b, "        %s\n", v)
	}
	return b.String()
}
