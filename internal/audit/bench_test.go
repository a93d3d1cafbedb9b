package audit

import (
	"flag"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"
)

var benchRows = flag.Int("audit.rows", 10_000_000, "rows in all, for BenchmarkQuestions")

// serverCPU returns the processor time that ClickHouse has used.
func (l *ledger) serverCPU(b *testing.B) time.Duration {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", l.clickhouse))
	check(b, err)
	var total time.Duration
	for _, field := range strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')'):]))[12:14] {
		ticks, err := strconv.Atoi(field)
		check(b, err)
		total += time.Duration(ticks) * 10 * time.Millisecond
	}
	return total
}

// fill makes up a year of jobs that ends now. Its parts stay unmerged, about a million rows each.
func (l *ledger) fill(b *testing.B, n int) {
	with := fmt.Sprintf(`WITH leftPad(hex(number), 10, '0') || hex(intHash64(number)) AS job, intHash32(number) AS r,
		fromUnixTimestamp64Milli(toInt64(%d - (%d - number) * %d)) AS at, concat('agent-', r %% 50) AS who, ['low', 'medium', 'high', 'critical'] AS tiers SELECT `,
		time.Now().UnixMilli(), n, (365*24*time.Hour).Milliseconds()/int64(n))
	for _, t := range []struct{ name, columns, values, where string }{
		{"jobs_stored", "id, agent, session, command, status, change_status, predicted_tier, measured_tier, tier, spend, cpu_seconds, egress_bytes, submitted_at, checked_at, recorded_at, sequence",
			`job, who, concat('session-', intDiv(number, 2000)), concat('go test ./pkg', r % 5000, '/... -run Test', r % 97), multiIf(r % 500 = 0, 'denied', r % 10007 = 1, 'awaiting_approval', 'completed'), 'applied',
			tiers[1 + r % 3], tiers[1 + (r + (r % 23 = 0)) % 3], tiers[1 + r % 3], r % 1000 / 1e5, r % 3000 / 1e3, r % 4096, at, at, at, number`, "1"},
		{"activity_stored", "job_id, agent, recorded_at, sequence, time, kind, layer, blocked, target",
			"job, who, at, number, at, 'exec', 'subprocess', r % 100 = 0, concat('/usr/bin/tool', r % 200)", "1"},
		{"changes_stored", "job_id, agent, recorded_at, sequence, op, path, old_path",
			"job, who, at, number, 'modified', concat('/work/repo', r % 50, '/pkg', r % 997, '/file', r % 7, '.go'), if(r % 101 = 0, concat('/work/repo', r % 50, '/old', r % 997), '')", "1"},
		{"findings_stored", "job_id, agent, recorded_at, sequence, check, blocked", "job, who, at, number, 'denied_path', r % 3 = 0", "number % 10 = 0"},
		{"approvals_stored", "job_id, agent, recorded_at, sequence, decision, reviewer, tier, waited_seconds",
			"job, who, at, number, 'approve', 'owner', tiers[2 + r % 3], r % 3600", "number % 10 = 0"},
		{"admin_events_stored", "time, recorded_at, sequence, actor, action, subject, count", "at, at, number, 'owner', 'run_as', who, 1", "number % 10 = 0"},
		{"chain", "log, sequence, recorded_at, job_id, agent, submitted_at, status, activity, changes", "1, number, at, job, who, at, 'completed', 1, 1", "1"},
	} {
		l.exec(b, "SYSTEM STOP MERGES airlock."+t.name) // or their time would count as the queries'
		l.exec(b, fmt.Sprintf("INSERT INTO %s (%s) %s%s FROM numbers(%d) WHERE %s", t.name, t.columns, with, t.values, n, t.where))
	}
}

type rowCounter struct {
	rows  int
	first any
}

func (*rowCounter) Columns([]string) error { return nil }
func (*rowCounter) Flush() error           { return nil }
func (c *rowCounter) Row(values []any) error {
	c.rows, c.first = c.rows+1, values[0]
	return nil
}

// BenchmarkQuestions asks each question as its command does by default, and the wide ones over the whole year too.
func BenchmarkQuestions(b *testing.B) {
	l := newLedger(b)
	jobs := *benchRows * 10 / 33 // a job has 3.3 rows, and its link
	l.fill(b, jobs)
	var job, path rowCounter
	check(b, l.Query(b.Context(), "SELECT id FROM jobs_stored LIMIT 1", nil, &job))
	check(b, l.Query(b.Context(), "SELECT path FROM changes_stored LIMIT 1", nil, &path))
	day, month := Span{Since: time.Now().AddDate(0, 0, -1)}, Span{Since: time.Now().AddDate(0, 0, -30)}
	agent := Whose{Agent: "agent-7"}
	l.measure(b, "id", func() (int, error) {
		id, err := l.JobID(b.Context(), Whose{Job: job.first.(string)[:12]})
		return len(id), err
	})
	l.measure(b, "tail", func() (int, error) {
		page, err := l.Tail(b.Context(), Position{1, uint64(jobs / 2)})
		return len(page.Events), err
	})
	for _, c := range []struct {
		over string
		Question
	}{
		{"year", Question{Name: "who", Subject: path.first.(string), Limit: 100}},
		{"year", Question{Name: "story", Subject: job.first.(string)}},
		{"day", Question{Name: "blocked", Span: day, Limit: 100}},
		{"month", Question{Name: "spend", Span: month}},
		{"month", Question{Name: "disagreements", Span: month, Limit: 100}},
		{"month", Question{Name: "waiting", Span: month}},
		{"month", Question{Name: "who", Subject: "/work/repo7", Span: month, Limit: 100}},
		{"agent", Question{Name: "timeline", Whose: agent, Limit: 500}},
		{"agent-day", Question{Name: "timeline", Whose: agent, Span: day, Limit: 500}},
		{"session", Question{Name: "timeline", Subject: "session-1", Limit: 500}},
		{"year", Question{Name: "admin", Limit: 100}},
		{"agent", Question{Name: "admin", Whose: agent, Limit: 100}},
		{"agent", Question{Name: "spend", Whose: agent}},
		{"year", Question{Name: "spend"}},
		{"year", Question{Name: "disagreements", Limit: 100}},
		{"year", Question{Name: "waiting"}},
	} {
		l.measure(b, c.Name+"/"+c.over, func() (int, error) {
			var answer rowCounter
			err := l.Ask(b.Context(), c.Question, &answer)
			return answer.rows, err
		})
	}
}

// measure times a read that returns the size of its answer.
func (l *ledger) measure(b *testing.B, name string, read func() (int, error)) {
	b.Run(name, func(b *testing.B) {
		before := l.serverCPU(b)
		for b.Loop() {
			size, err := read()
			check(b, err)
			if size == 0 {
				b.Fatal("the answer is empty")
			}
		}
		b.ReportMetric(float64((l.serverCPU(b)-before).Milliseconds())/float64(b.N), "server-cpu-ms/op")
	})
}
