package console

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/registry"
	"github.com/airlock/airlock/internal/show"
	"github.com/airlock/airlock/internal/tier"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// How many items the inbox lists.
const (
	waitingListed = 500
	decidedListed = 10
)

// item is a batch or a single job that waits.
type item struct {
	// Job is the first one.
	Job wireJob  `json:"job"`
	IDs []string `json:"ids"`
	// Tier is the highest among the jobs.
	Tier string `json:"tier"`
	// Mine says that the item waits for this person's decision.
	Mine bool `json:"mine"`
}

type inbox struct {
	Items []item `json:"items"`
	// Open has the job that the person is reading, if that still waits, whatever the filter.
	Open *item `json:"open,omitempty"`
	// Unlisted counts the items that match and did not fit.
	Unlisted int `json:"unlisted"`
	// Mine and Critical count what waits for this person, whatever the filter.
	Mine     int `json:"mine"`
	Critical int `json:"critical"`
}

// waiting returns all the jobs that wait for approval, oldest first. See JobRequest for watching.
func (c *console) waiting(ctx context.Context, who person, watching string) (jobs []*pb.Result, err error) {
	seen := map[string]bool{}
	for read, total := int64(0), int64(1); read < total; {
		answer, err := c.Verb(ctx, who.Name, protocol.VerbPending, &pb.JobRequest{Offset: read, Watching: watching})
		if err != nil {
			return nil, err
		}
		page := answer.(*pb.JobList)
		read, total = read+int64(len(page.Jobs)), page.Total
		for _, job := range page.Jobs {
			if !seen[job.Id] { // the list can shift between pages
				seen[job.Id], jobs = true, append(jobs, c.withBlocker(job))
			}
		}
	}
	return jobs, nil
}

func (c *console) inbox(r *http.Request, who person) (any, error) {
	watching := ""
	if who.Role == registry.Reviewer {
		watching = "*" // the page asks only while it is in view
	}
	waiting, err := c.waiting(r.Context(), who, watching)
	return newInbox(waiting, who.Name, r.FormValue("text"), r.FormValue("sort"), r.FormValue("open")), err
}

// newInbox filters and sorts all that waits, and only then cuts the list.
func newInbox(waiting []*pb.Result, reviewer, text, order, open string) inbox {
	list, batched := inbox{Items: []item{}}, map[string]bool{}
	add := func(jobs []*pb.Result, mine bool) {
		worst := slices.MaxFunc(jobs, func(a, b *pb.Result) int { return cmp.Compare(tier.Of(a.Tier), tier.Of(b.Tier)) }).Tier
		if mine {
			list.Mine++
			if worst == pb.TierCritical {
				list.Critical++
			}
		}
		it := item{wireJob{jobs[0]}, show.IDs(jobs), worst, mine}
		if slices.Contains(it.IDs, open) {
			list.Open = &it
		}
		if slices.ContainsFunc(jobs, func(job *pb.Result) bool { return mentions(job, text) }) {
			list.Items = append(list.Items, it)
		}
	}
	for _, batch := range show.Batches(waiting, reviewer) {
		add(batch, true)
		for _, job := range batch {
			batched[job.Id] = true
		}
	}
	for _, job := range waiting {
		if !batched[job.Id] {
			add([]*pb.Result{job}, false)
		}
	}
	slices.SortStableFunc(list.Items, func(a, b item) int {
		switch {
		case a.Mine && !b.Mine:
			return -1
		case b.Mine && !a.Mine:
			return 1
		case order == "worst":
			return cmp.Compare(tier.Of(b.Tier), tier.Of(a.Tier))
		case order == "newest":
			return cmp.Compare(b.Job.Id, a.Job.Id)
		}
		return 0
	})
	list.Unlisted = max(len(list.Items)-waitingListed, 0)
	list.Items = list.Items[:len(list.Items)-list.Unlisted]
	return list
}

// mentions reports whether each word of a filter occurs in a job's description or findings.
func mentions(job *pb.Result, filter string) bool {
	if filter == "" {
		return true
	}
	said := []string{job.Id, job.Agent, job.Tier, job.Command, job.Reason, job.Workspace, job.GetSession()}
	for _, f := range job.Findings {
		said = append(said, f.Detail)
	}
	all := strings.ToLower(strings.Join(said, "\n"))
	return !slices.ContainsFunc(strings.Fields(strings.ToLower(filter)), func(word string) bool { return !strings.Contains(all, word) })
}

// decided lists what people decided last. The jobs of one transaction make one row, whose "jobs" counts them.
func (c *console) decided(r *http.Request, _ person) (any, error) {
	rows, err := c.query(r.Context(), histories["decided"], nil)
	if err != nil {
		return nil, err
	}
	type group struct {
		batch   string
		changes any
	}
	listed, batchOf, counts := rows[:0], map[string]string{}, map[group]*int{}
	for _, row := range rows {
		id, _ := row["id"].(string)
		if batchOf[id] == "" && len(listed) < decidedListed {
			j, err := c.Jobs.Find(r.Context(), id)
			if err != nil {
				return nil, err
			}
			for _, member := range j.GetBatch().GetJobs() {
				batchOf[member] = j.Batch.Id
			}
		}
		g := group{cmp.Or(batchOf[id], id), row["change_status"]}
		if counts[g] != nil {
			*counts[g]++
		} else if len(listed) < decidedListed {
			counts[g] = new(1)
			row["jobs"], listed = counts[g], append(listed, row)
		}
	}
	return listed, nil
}
