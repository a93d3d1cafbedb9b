package audit

import (
	"cmp"
	"fmt"
	"strings"
	"time"
)

// Span is the time from Since up to Until. A zero end is open.
type Span struct{ Since, Until time.Time }

// From returns the span's start as SQL.
func (s Span) From() string { return literal(s.Since) }

// To returns the span's end as SQL.
func (s Span) To() string { return literal(cmp.Or(s.Until, time.Unix(year2200, 0))) }

// Covers returns the condition that a column's time is in the span.
func (s Span) Covers(column string) string {
	return column + " >= " + s.From() + " AND " + column + " < " + s.To()
}

// Whose narrows rows to an agent, and to the jobs whose id starts with Job. An empty field takes all.
type Whose struct{ Agent, Job string }

// Owns returns the condition for a table that has the column agent, and jobs' ids in the given one.
func (w Whose) Owns(idColumn string) string {
	return w.condition("agent = %s", "startsWith("+idColumn+", %s)")
}

// Concerns is Owns for admin_events, where an agent or a job can also be the subject.
func (w Whose) Concerns() string {
	return w.condition("(agent = %[1]s OR actor = %[1]s OR subject = %[1]s)", "startsWith(subject, %s)")
}

func (w Whose) condition(agent, job string) string {
	all := []string{"1"}
	if w.Agent != "" {
		all = append(all, fmt.Sprintf(agent, quote(w.Agent)))
	}
	if w.Job != "" {
		all = append(all, fmt.Sprintf(job, quote(strings.ToUpper(w.Job))))
	}
	return strings.Join(all, " AND ")
}

// quote writes text as SQL. In hex, neither ClickHouse nor its driver can take any of it for syntax.
func quote(s string) string { return fmt.Sprintf("unhex('%x')", s) }

func tuple(list []string) string {
	quoted := make([]string, len(list))
	for i, s := range list {
		quoted[i] = quote(s)
	}
	return "(" + strings.Join(quoted, ",") + ")"
}

// literal writes a time as SQL, within what a column holds.
func literal(t time.Time) string {
	if t.Unix() > year2200 {
		t = time.Unix(year2200, 0)
	}
	return fmt.Sprintf("fromUnixTimestamp64Micro(toInt64(%d), 'UTC')", storable(t).UnixMicro())
}
