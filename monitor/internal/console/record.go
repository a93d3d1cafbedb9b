package console

import (
	"context"
	"encoding/hex"
	"net/http"
	"regexp"
	"time"

	"github.com/airlock/airlock/internal/drill"
	"github.com/airlock/airlock/internal/protocol"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// The audit answers only these fixed queries, and each is bounded in time and rows. Each filters before it cuts.

const queryTimeout = 20 * time.Second

const (
	realWork = `agent != '` + drill.Agent + `'`
	// lastHours takes a number of hours that is at most 30 days.
	lastHours = `recorded_at > now() - toIntervalHour(least(greatest(toUInt32OrZero(unhex({hours:String})), 1), 720))`
	// words are those of the filter. A row matches if it has them all.
	words = `WITH splitByWhitespace(lowerUTF8(unhex({text:String}))) AS words `
	ofJob = ` WHERE job_id = upper(unhex({id:String}))`
)

// histories get each placeholder from the request's parameter of that name, in hex, so that any text stays text.
var histories = map[string]string{
	"jobs": `SELECT id, agent, leftUTF8(command, 300) AS command, status, change_status, tier, submitted_at AS time
		FROM jobs WHERE submitted_at > now() - INTERVAL 7 DAY AND ` + realWork + ` ORDER BY id DESC LIMIT 15`,
	// The limit leaves room for the largest batch.
	"decided": `SELECT id, agent, leftUTF8(command, 200) AS command, status, change_status, tier, recorded_at AS time
		FROM jobs WHERE submitted_at > now() - INTERVAL 7 DAY AND decided_at IS NOT NULL AND gate NOT IN ('', 'auto') AND ` + realWork + `
		AND status NOT IN ('awaiting_approval', 'queued', 'running') ORDER BY time DESC LIMIT 1200`,
	// The page drops the rows that are stored twice.
	"activity": words + `SELECT * FROM (
			SELECT job_id, toString(agent) AS agent, time, toString(kind) AS kind, toString(layer) AS layer, blocked, target, args, detail
			FROM activity_stored WHERE ` + lastHours + ` AND (blocked OR {blocked:String} = '')
			UNION ALL
			SELECT id, toString(agent), submitted_at, 'job', 'policy', true, command, emptyArrayString(), message
			FROM jobs_stored WHERE status = 'denied' AND ` + lastHours + `
		) WHERE empty(words)
			OR arrayAll(word -> position(lowerUTF8(concatWithSeparator(' ', agent, job_id, layer, kind, target, arrayStringConcat(args, ' '), detail)), word) > 0, words)
		ORDER BY time DESC LIMIT 200`,
	"admin": words + `SELECT time, actor, action, subject, detail, count, policy_version, job_id FROM admin_events
		WHERE time < ifNull(parseDateTime64BestEffortOrNull(unhex({before:String}), 6), now64(6) + 3600)
		AND arrayAll(word -> position(lowerUTF8(concatWithSeparator(' ', actor, action, subject, detail)), word) > 0, words)
		ORDER BY time DESC LIMIT 100`,

	// What is left of a job once the event log has dropped it.
	"job":           `SELECT * FROM jobs WHERE id = upper(unhex({id:String}))`,
	"job-findings":  `SELECT check, severity, layer, blocked, detail, attempt FROM findings` + ofJob + ` ORDER BY sequence, position LIMIT 1000`,
	"job-decisions": `SELECT decision, reviewer, comment, recorded_at AS time FROM approvals` + ofJob + ` ORDER BY sequence, position LIMIT 1000`,
	"job-activity": `SELECT job_id, agent, time, kind, layer, blocked, target, args, detail FROM activity` + ofJob +
		` ORDER BY sequence, position LIMIT 1001 BY blocked`,
	"job-changes": `SELECT path, op, kind, old_path, size, old_size, mode, old_mode, link_target, marks, count() OVER () AS total FROM (
			SELECT * FROM changes_stored` + ofJob + ` AND attempt = toUInt32OrZero(unhex({attempt:String})) LIMIT 1 BY path, op
		) ORDER BY path, op = 'created' LIMIT 5000 OFFSET toUInt32OrZero(unhex({offset:String}))`,
}

var placeholder = regexp.MustCompile(`\{(\w+):String\}`)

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
	if deadline, _ := ctx.Deadline(); err != nil && !time.Now().Before(deadline) {
		err = protocol.Refusal(pb.CodeUnavailable, "ClickHouse did not answer within %s; see 'airlock status'", queryTimeout)
	}
	return answer.rows, err
}

func (c *console) history(r *http.Request, _ person) (any, error) {
	sql, ok := histories[r.PathValue("list")]
	if !ok {
		return nil, protocol.Refusal(pb.CodeNotFound, "there is no history %.40q", r.PathValue("list"))
	}
	parameters := map[string]string{}
	for _, match := range placeholder.FindAllStringSubmatch(sql, -1) {
		parameters[match[1]] = hex.EncodeToString([]byte(r.FormValue(match[1])))
	}
	return c.query(r.Context(), sql, parameters)
}
