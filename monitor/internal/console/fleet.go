package console

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
)

type worker struct {
	ID        string   `json:"id"`
	Pool      string   `json:"pool"`
	Lanes     []string `json:"lanes"`
	Running   int      `json:"running"`
	Capacity  int32    `json:"capacity"`
	Sandboxes int32    `json:"sandboxes"`
	Draining  bool     `json:"draining"`
	Problem   string   `json:"problem"`
}

// queue counts the open jobs of one pool and lane.
type queue struct {
	Pool    string `json:"pool"`
	Lane    string `json:"lane"`
	Queued  int    `json:"queued"`
	Running int    `json:"running"`
	Held    int    `json:"held"`
	// OldestMS is how long the first queued job has waited.
	OldestMS float64 `json:"oldest_ms"`
}

// fleet returns the current state of the workers and queues. It needs no ClickHouse.
func (c *console) fleet(*http.Request, person) (any, error) {
	workers, queues := []worker{}, []*queue{}
	queueOf := func(pool, lane string) *queue {
		i := slices.IndexFunc(queues, func(q *queue) bool { return q.Pool == pool && q.Lane == lane })
		if i < 0 {
			i, queues = len(queues), append(queues, &queue{Pool: pool, Lane: lane})
		}
		return queues[i]
	}
	for _, n := range c.Fleet.Workers("") {
		workers = append(workers, worker{n.Id, n.Pool, append([]string{}, n.Lanes...), len(n.Running), n.Capacity, n.Sandboxes, n.Draining, n.LaneProblem})
		for _, lane := range n.Lanes {
			queueOf(n.Pool, lane)
		}
	}
	for _, j := range c.Jobs.Select(func(*record.Job) bool { return true }) {
		switch q := queueOf(j.Pool, j.Result.Lane); {
		case job.PhaseOf(j.Job) == job.Queued:
			q.Queued++
			q.OldestMS = max(q.OldestMS, protocol.Milliseconds(time.Since(j.Since)))
		case job.PhaseOf(j.Job) == job.Running:
			q.Running++
		case job.PhaseOf(j.Job) == job.Held:
			q.Held++
		}
	}
	slices.SortFunc(queues, func(a, b *queue) int { return cmp.Or(cmp.Compare(a.Pool, b.Pool), cmp.Compare(a.Lane, b.Lane)) })
	return map[string]any{"workers": workers, "queues": queues}, nil
}
