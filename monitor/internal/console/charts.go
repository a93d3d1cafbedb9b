package console

import (
	"net/http"
	"strconv"
	"time"
	_ "time/tzdata" // a container may have no zones

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/wirejson"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

const (
	// A job that was refused or is still queued has a lane too, but has not run in it.
	measures = `count() AS jobs, countIf(tier = 'low') AS low, countIf(tier = 'medium') AS medium, countIf(tier = 'high') AS high,
		countIf(tier = 'critical') AS critical, countIf(started_at IS NULL) AS not_run,
		countIf(lane = 'gvisor' AND started_at IS NOT NULL) AS gvisor, countIf(lane = 'namespace' AND started_at IS NOT NULL) AS namespace,
		sum(spend) AS spent, sum(cpu_seconds) AS cpu,
		ifNotFinite(quantileIf(0.5)(overhead, checked_at IS NOT NULL), 0) AS p50,
		ifNotFinite(quantileIf(0.95)(overhead, checked_at IS NOT NULL), 0) AS p95`
	fromJobs = ` FROM (SELECT *, greatest(intake_ms + classify_ms + queue_ms + sandbox_ms + monitor_ms - command_ms, 0) AS overhead
		FROM jobs WHERE submitted_at >= toDateTime({start:UInt32}) AND ` + realWork + `)`

	totalQuery    = `SELECT ` + measures + fromJobs
	seriesQuery   = `SELECT roundDown(toUnixTimestamp(submitted_at), {edges:Array(UInt32)}) AS edge, ` + measures + fromJobs + ` GROUP BY edge`
	agentsQuery   = `SELECT agent, count() AS jobs, sum(spend) AS spent` + fromJobs + ` GROUP BY agent ORDER BY spent DESC, jobs DESC, agent LIMIT 8`
	findingsQuery = `WITH indexOf(['low', 'medium', 'high', 'critical'], toString(severity)) AS rank
		SELECT check, argMax(toString(severity), rank) AS worst, count() AS found, countIf(blocked) AS stopped FROM findings
		WHERE recorded_at >= toDateTime({start:UInt32}) AND ` + realWork + ` GROUP BY check ORDER BY max(rank) DESC, found DESC, check`
)

// span is a stretch of time that the charts can show.
type span struct {
	step    time.Duration
	columns int
}

var spans = map[string]span{"1h": {2 * time.Minute, 30}, "24h": {time.Hour, 24}, "7d": {6 * time.Hour, 28}, "30d": {24 * time.Hour, 30}}

// edges returns the Unix times at which the columns start. They follow the clock of now's zone, whose days may have 23 or 25 hours.
func (s span) edges(now time.Time) []int64 {
	step, clock := int(s.step.Seconds()), now.Hour()*3600+now.Minute()*60+now.Second()
	edges := make([]int64, s.columns)
	for i := range edges {
		back := clock%step + (s.columns-1-i)*step
		edges[i] = now.Unix() - int64(back)
		if s.step > time.Hour {
			edges[i] = time.Date(now.Year(), now.Month(), now.Day(), 0, 0, clock-back, 0, now.Location()).Unix()
		}
	}
	return edges
}

// zone is the browser's: by its name or, if that is unknown here, by its offset in seconds.
func zone(r *http.Request) *time.Location {
	if named, err := time.LoadLocation(r.FormValue("zone")); err == nil {
		return named
	}
	offset, _ := strconv.ParseInt(r.FormValue("offset"), 10, 17) // none is UTC
	return time.FixedZone("", int(offset))
}

func (c *console) charts(r *http.Request, _ person) (any, error) {
	span, ok := spans[r.PathValue("span")]
	if !ok {
		return nil, protocol.Refusal(pb.CodeNotFound, "there is no such span; there are 1h, 24h, 7d and 30d")
	}
	edges := span.edges(time.Now().In(zone(r)))
	parameters := map[string]string{"start": strconv.FormatInt(edges[0], 10), "edges": string(wirejson.Must(edges))}
	charts := map[string]any{"edges": edges, "step": span.step.Seconds()}
	for name, sql := range map[string]string{"total": totalQuery, "series": seriesQuery, "agents": agentsQuery, "findings": findingsQuery} {
		rows, err := c.query(r.Context(), sql, parameters)
		if err != nil {
			return nil, err
		}
		charts[name] = rows
	}
	return charts, nil
}
