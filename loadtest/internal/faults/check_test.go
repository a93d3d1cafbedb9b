package faults

import (
	"slices"
	"testing"
)

// sound has a job that policy applied, an approved one, a rejected one and one that failed.
func sound() Evidence {
	applied, rejected, failed := Outcome{"completed", "applied"}, Outcome{"rejected", "discarded"}, Outcome{"failed", "none"}
	return Evidence{
		Stories: []Story{
			{Key: "a", Agent: "x", Review: Auto, Accepted: true, IDs: []string{"A"}, Finals: []Outcome{applied}},
			{Key: "b", Agent: "y", Review: Approve, Accepted: true, IDs: []string{"B"}, Finals: []Outcome{applied}, Approved: true},
			{Key: "c", Agent: "y", Review: Reject, Accepted: true, IDs: []string{"C"}, Finals: []Outcome{rejected}},
			{Key: "d", Agent: "x", Review: Auto, Accepted: true, IDs: []string{"D"}, Finals: []Outcome{failed}},
		},
		Files: map[string]string{"x/ledger/a": "a\n", "x/copy/a": "a\n", "y/ledger/b": "b\n", "y/copy/b": "b\n"},
		Rows: []Row{
			{ID: "A", Key: "a", Outcome: applied}, {ID: "B", Key: "b", Outcome: applied},
			{ID: "C", Key: "c", Outcome: rejected}, {ID: "D", Key: "d", Outcome: failed},
		},
		Decisions: []Decision{{"A", Auto}, {"B", Approve}, {"C", Reject}},
	}
}

func TestCheckFailsInEachWay(t *testing.T) {
	for name, c := range map[string]struct {
		damage func(*Evidence)
		want   []string
	}{
		"nothing is wrong": {func(*Evidence) {}, nil},
		"never accepted":   {func(e *Evidence) { e.Stories = append(e.Stories, Story{Key: "e"}) }, []string{Lost}},
		"never final":      {func(e *Evidence) { e.Stories[3].Finals = nil }, []string{Lost}},
		"files missing":    {func(e *Evidence) { delete(e.Files, "x/ledger/a"); delete(e.Files, "x/copy/a") }, []string{Lost}},
		"changes dropped": {func(e *Evidence) {
			e.Stories[3].Finals[0].Status, e.Rows[3].Status = "completed", "completed"
		}, []string{Lost}},
		"two lines":             {func(e *Evidence) { e.Files["x/copy/a"] = "a\na\n" }, []string{AppliedTwice}},
		"one file of two":       {func(e *Evidence) { delete(e.Files, "y/copy/b") }, []string{Torn}},
		"other bytes":           {func(e *Evidence) { e.Files["y/copy/b"] = "b" }, []string{Torn}},
		"before the decision":   {func(e *Evidence) { e.Stories[1].Early = true }, []string{Unapproved}},
		"nobody approved":       {func(e *Evidence) { e.Stories[1].Approved = false }, []string{Unapproved}},
		"approval not recorded": {func(e *Evidence) { e.Decisions[1].Job = "C" }, []string{Unapproved}},
		"passed by policy":      {func(e *Evidence) { e.Decisions[1].Decision = Auto }, []string{Unapproved}},
		"auto not recorded":     {func(e *Evidence) { e.Decisions = e.Decisions[1:] }, []string{Unapproved}},
		"rejected yet applied":  {func(e *Evidence) { e.Files["y/ledger/c"], e.Files["y/copy/c"] = "c\n", "c\n" }, []string{Misreported, Unapproved}},
		"two ends":              {func(e *Evidence) { e.Stories[0].Finals = append(e.Stories[0].Finals, Outcome{"failed", "failed"}) }, []string{Misreported}},
		"stale row":             {func(e *Evidence) { e.Rows[0].Status = "running" }, []string{Misreported}},
		"row of another id":     {func(e *Evidence) { e.Rows[0].ID = "Z" }, []string{Misreported}},
		"two ids":               {func(e *Evidence) { e.Stories[0].IDs = []string{"A", "Z"} }, []string{TwoJobs}},
		"no row":                {func(e *Evidence) { e.Rows = e.Rows[1:] }, []string{NotOneRow}},
		"two rows":              {func(e *Evidence) { e.Rows = append(e.Rows, e.Rows[2]) }, []string{NotOneRow}},
		"a file of no job":      {func(e *Evidence) { e.Files["x/ledger/.staged"] = "" }, []string{Stray}},
		"a row of no job":       {func(e *Evidence) { e.Rows = append(e.Rows, Row{ID: "Z", Key: "z"}) }, []string{Stray}},
	} {
		t.Run(name, func(t *testing.T) {
			e := sound()
			c.damage(&e)
			var got []string
			violations := Check(e)
			for _, v := range violations {
				got = append(got, v.Kind)
			}
			if !slices.Equal(got, c.want) {
				t.Errorf("want %q, got %v", c.want, violations)
			}
		})
	}
}

func TestReportTellsCausesApart(t *testing.T) {
	var e Evidence
	for _, message := range []string{"write a: no space", "write b: no space", "read c: unavailable"} {
		e.Rows = append(e.Rows, Row{Outcome: Outcome{"failed", "none"}, Error: "sandbox_failed", Message: message})
	}
	var r Report
	r.sum(e)
	if len(r.Outcomes) != 2 || r.Outcomes["failed, changes none, sandbox_failed: no space"] != 2 {
		t.Errorf("got %v", r.Outcomes)
	}
}
