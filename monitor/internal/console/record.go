package console

import (
	"context"
	"net/http"
	"strconv"
	"time"

	"github.com/airlock/airlock/internal/protocol"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// The audit answers only these fixed queries, and each is bounded in time and rows.

const queryTimeout = 20 * time.Second

var histories = map[string]string{
	"jobs": `SELECT id, agent, leftUTF8(command, 300) AS command, status, change_status, tier, submitted_at AS time
		FROM jobs WHERE submitted_at > now() - INTERVAL 7 DAY ORDER BY id DESC LIMIT 15`,
	"decided": `SELECT id, agent, leftUTF8(command, 300) AS command, status, change_status, tier, assumeNotNull(decided_at) AS time
		FROM jobs WHERE submitted_at > now() - INTERVAL 7 DAY AND decided_at IS NOT NULL AND gate NOT IN ('', 'auto')
		AND status NOT IN ('awaiting_approval', 'queued', 'running') ORDER BY time DESC LIMIT 10`,
	"activity": `SELECT job_id, agent, time, kind, layer, blocked, target, args, detail
		FROM activity WHERE recorded_at > now() - INTERVAL 1 HOUR ORDER BY time DESC LIMIT 200`,
}

const (
	measures = `count() AS jobs, countIf(tier = 'low') AS low, countIf(tier = 'medium') AS medium, countIf(tier = 'high') AS high,
		countIf(tier = 'critical') AS critical, countIf(lane = 'gvisor') AS gvisor, countIf(lane = 'namespace') AS namespace,
		sum(spend) AS spent, sum(cpu_seconds) AS cpu,
		ifNotFinite(quantileIf(0.5)(overhead, checked_at IS NOT NULL), 0) AS p50,
		ifNotFinite(quantileIf(0.95)(overhead, checked_at IS NOT NULL), 0) AS p95`
	fromJobs = ` FROM (SELECT *, greatest(intake_ms + classify_ms + queue_ms + sandbox_ms + monitor_ms - command_ms, 0) AS overhead
		FROM jobs WHERE submitted_at >= toDateTime({start:UInt32}))`

	totalQuery    = `SELECT ` + measures + fromJobs
	seriesQuery   = `SELECT intDiv(toUnixTimestamp(submitted_at) - {start:UInt32}, {step:UInt32}) AS column, ` + measures + fromJobs + ` GROUP BY column`
	agentsQuery   = `SELECT agent, count() AS jobs, sum(spend) AS spent` + fromJobs + ` GROUP BY agent ORDER BY spent DESC, jobs DESC, agent LIMIT 8`
	findingsQuery = `SELECT check, count() AS found, countIf(blocked) AS stopped FROM findings
		WHERE recorded_at >= toDateTime({start:UInt32}) GROUP BY check ORDER BY found DESC, check LIMIT 8`
)

// spans are the stretches of time that the charts can show.
var spans = map[string]struct {
	step    time.Duration
	columns int
}{"1h": {2 * time.Minute, 30}, "24h": {time.Hour, 24}, "7d": {6 * time.Hour, 28}, "30d": {24 * time.Hour, 30}}

// table collects a query's answer as objects.
type table struct {
	columns []string
	rows    []map[string]any
}

func (t *table) Columns(names []string) error { t.columns = names; return nil }
func (t *table) Flush() error                 { return nil }

func (t *table) Row(values []any) error {
	row := make(map[string]any, len(values))
	for i, value := range values {
		row[t.columns[i]] = value
	}
	t.rows = append(t.rows, row)
	return nil
}

func (c *console) query(ctx context.Context, sql string, parameters map[string]string) ([]map[string]any, error) {
	if c.Audit == nil {
		return nil, protocol.Refusal(pb.CodeUnavailable, "this monitor has no audit to read; set clickhouse.url")
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	answer := &table{rows: []map[string]any{}}
	err := c.Audit.Query(ctx, sql, parameters, answer)
	return answer.rows, err
}

func (c *console) history(r *http.Request, _ person) (any, error) {
	sql, ok := histories[r.PathValue("list")]
	if !ok {
		return nil, protocol.Refusal(pb.CodeNotFound, "there is no such history; there are jobs, decided and activity")
	}
	return c.query(r.Context(), sql, nil)
}

func (c *console) charts(r *http.Request, _ person) (any, error) {
	span, ok := spans[r.PathValue("span")]
	if !ok {
		return nil, protocol.Refusal(pb.CodeNotFound, "there is no such span; there are 1h, 24h, 7d and 30d")
	}
	start, step := time.Now().Truncate(span.step).Add(-time.Duration(span.columns-1)*span.step).Unix(), int64(span.step.Seconds())
	parameters := map[string]string{"start": strconv.FormatInt(start, 10), "step": strconv.FormatInt(step, 10)}
	charts := map[string]any{"start": start, "step": step, "columns": span.columns}
	for name, sql := range map[string]string{"total": totalQuery, "series": seriesQuery, "agents": agentsQuery, "findings": findingsQuery} {
		rows, err := c.query(r.Context(), sql, parameters)
		if err != nil {
			return nil, err
		}
		charts[name] = rows
	}
	return charts, nil
}
