//go:build linux

package worker

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/airlock/airlock/internal/protocol"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/changeset"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
	"github.com/airlock/airlock/worker/internal/promote"
)

// forecastRewind tells what undoing the jobs, in that order, would do, and which of them it is for. It passes over a job
// whose old files were all replaceable and have been evicted, or a day of builds would leave no way back.
func (w *worker) forecastRewind(q *pb.JobRequest) (*pb.Rewind, error) {
	var requests []promote.Request
	var promised []bool // only replaceable data can be missing
	for _, id := range q.Ids {
		j, err := w.lookUpExactly(id)
		if err != nil {
			return nil, err
		}
		request := w.undoRequest(j)
		request.Round, request.Path, request.Displaced, request.Force = request.Round+1, "", false, q.Force
		requests = append(requests, request)
		promised = append(promised, !j.GetResult().GetNoUndo() && time.Since(j.GetAppliedAt().AsTime()) < w.Config.Retention.Undo)
	}
	forecast, err := w.promoter.ForecastUndo(requests)
	refuse := func(i int, why error) error {
		return protocol.Refusal(pb.CodeUndoFailed, "nothing is rewound, because job %s cannot be undone: %v. Rewind to a later job", q.Ids[i], why)
	}
	if err != nil {
		return nil, refuse(culprit(err), err)
	}
	reply := netEffect(forecast.Changes)
	for i, id := range q.Ids {
		switch {
		case !slices.Contains(forecast.Collected, i):
			reply.Undone = append(reply.Undone, id)
		case !promised[i]:
			return nil, refuse(i, promote.ErrCollected)
		}
	}
	const mostConflicts = 20
	for _, conflict := range forecast.Conflicts[:min(len(forecast.Conflicts), mostConflicts)] {
		if q.Force {
			reply.Notes = append(reply.Notes, conflict.Error()+", and would be set aside")
		} else {
			reply.Conflicts = append(reply.Conflicts, conflict.Error())
		}
	}
	if len(forecast.Left) > 0 {
		reply.Notes = append(reply.Notes, "build output that changed since would stay as it is: "+somePaths(forecast.Left))
	}
	if len(forecast.Incomplete) > 0 {
		reply.Notes = append(reply.Notes,
			"some of the build output or the files from git that job "+q.Ids[forecast.Incomplete[0]]+" replaced are no longer kept")
	}
	return reply, nil
}

var kindWords = map[tree.Kind]string{tree.File: pb.KindFile, tree.Dir: pb.KindDirectory, tree.Symlink: pb.KindSymlink}

func netEffect(changes []promote.NetChange) *pb.Rewind {
	reply, size, inGit := &pb.Rewind{Impact: &pb.Impact{}}, 0, false
	for _, net := range changes {
		if strings.Contains(net.Path, "/.git/") {
			inGit = true
			continue
		}
		change := &pb.Change{
			Path: net.Path, Op: countChange(reply.Impact, net.From, net.To), Kind: cmp.Or(kindWords[cmp.Or(net.To.Kind, net.From.Kind)], pb.KindOther),
			Size: net.To.Size, Mode: net.To.Mode, OldSize: net.From.Size, OldMode: net.From.Mode,
		}
		const fields = 32 // what a change takes besides its path
		if size += len(net.Path) + fields; size < protocol.ChunkSize/2 {
			reply.Changes = append(reply.Changes, change)
		}
		reply.TotalChanges++
	}
	if inGit {
		reply.Notes = []string{"what the jobs did in git, such as commits, branches and the index, goes back too"}
	}
	return reply
}

// countChange adds a path to an impact, and returns its operation.
func countChange(impact *pb.Impact, from, to tree.Node) string {
	op := pb.OpModified
	if to.Kind == tree.None {
		op = pb.OpDeleted
	} else if from.Kind == tree.None {
		op = pb.OpCreated
	}
	changeset.Count(impact, op, &from, &to)
	impact.BytesWritten += to.Size
	return op
}
