package console

import (
	"net/http"
	"slices"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/show"
	"github.com/airlock/airlock/internal/wirejson"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// inboxSize is about how many of the oldest waiting jobs the inbox lists.
const inboxSize = 1000

func (c *console) verb(r *http.Request, who person) (any, error) {
	body, err := readBody(r)
	if err != nil {
		return nil, err
	}
	verb, request := protocol.Verb(r.PathValue("verb")), &pb.JobRequest{}
	if err := protocol.Decode(nil, body, request); err != nil {
		return nil, protocol.Refusal(pb.CodeInvalidRequest, "%v", err)
	}
	// A page can be hours old, so here the gate may not fill the digest in.
	if verb == protocol.VerbApprove && request.Digest == "" && (len(request.Digests) == 0 || slices.Contains(request.Digests, "")) {
		return nil, protocol.Refusal(pb.CodeInvalidRequest, "an approval must name the digest that was shown")
	}
	answer, err := c.Verb(r.Context(), who.Name, verb, request)
	if page, ok := answer.(protocol.Page); ok && err == nil && page.GetError() != nil {
		if _, isJob := answer.(*pb.Result); !isJob { // a job's error is part of its state
			err = page.GetError()
		}
	}
	return answer, err
}

// wireJob is a result that encoding/json writes in the wire's form.
type wireJob struct{ *pb.Result }

func (j wireJob) MarshalJSON() ([]byte, error) { return wirejson.Marshal(j.Result) }

type inbox struct {
	// Batches wait for this person, and Others for someone or something else.
	Batches [][]wireJob `json:"batches"`
	Others  []wireJob   `json:"others"`
	// Unlisted counts the newer jobs that did not fit.
	Unlisted int64 `json:"unlisted"`
}

func (c *console) inbox(r *http.Request, who person) (any, error) {
	var waiting []*pb.Result
	var read, total int64
	seen := map[string]bool{}
	for more := true; more; more = read < min(total, inboxSize) {
		answer, err := c.Verb(r.Context(), who.Name, protocol.VerbPending, &pb.JobRequest{Offset: read})
		if err != nil {
			return nil, err
		}
		page := answer.(*pb.JobList)
		read, total = read+int64(len(page.Jobs)), page.Total
		for _, job := range page.Jobs {
			if !seen[job.Id] { // the list can shift between pages
				seen[job.Id], waiting = true, append(waiting, job)
			}
		}
	}
	box := inbox{Batches: [][]wireJob{}, Unlisted: max(total-read, 0)}
	for _, batch := range show.Batches(waiting, who.Name) {
		box.Batches = append(box.Batches, wireJobs(batch))
		for _, job := range batch {
			delete(seen, job.Id)
		}
	}
	box.Others = wireJobs(slices.DeleteFunc(waiting, func(job *pb.Result) bool { return !seen[job.Id] }))
	return box, nil
}

func wireJobs(results []*pb.Result) []wireJob {
	jobs := make([]wireJob, len(results))
	for i, result := range results {
		jobs[i] = wireJob{result}
	}
	return jobs
}
