// Package producer is Airlock's front door. It takes requests from NATS,
// identifies and validates them, has them classified, picks their lane, records
// them and puts them in the queue.
//
// Who sent a request follows from its subject alone, which NATS has checked
// against the sender's credential.
package producer

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/oklog/ulid/v2"

	"github.com/airlock/airlock/classifier"
	"github.com/airlock/airlock/internal/bus"
	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/node"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/review"
	"github.com/airlock/airlock/internal/routine"
	"github.com/airlock/airlock/producer/internal/e2b"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

type producer struct {
	*node.Node
	group       *routine.Group
	model       *classifier.Classifier
	submissions jetstream.Stream

	mu       sync.Mutex
	arriving map[string]int // requests between their arrival and the event log, by agent
	deferred deferrals      // only onSubmit uses it
	loaded   string         // the registry's version of the model in use
}

// Start serves both intake subjects, and the HTTP front, until stop is called. With a nil model,
// every command counts as dangerous.
func Start(ctx context.Context, n *node.Node, model *classifier.Classifier) (stop func(), err error) {
	p := &producer{Node: n, group: routine.NewGroup(ctx), model: model, arriving: map[string]int{}, deferred: deferrals{}}
	if err := p.start(ctx); err != nil {
		p.group.Stop()
		return nil, fmt.Errorf("start the producer: %w", err)
	}
	return p.group.Stop, nil
}

func (p *producer) start(ctx context.Context) error {
	if err := p.Registry.ServeLogins(p.group, p.Log); err != nil {
		return err
	}
	if err := p.followModel(ctx); err != nil {
		return err
	}
	if err := p.serveSubmissions(ctx); err != nil {
		return err
	}
	if err := bus.Subscribe(p.group, p.Bus.Front, protocol.Run+"*", "producers", p.onRun); err != nil {
		return err
	}
	stopFront, err := e2b.Start(ctx, p.Node)
	if err == nil {
		p.group.OnStop(stopFront)
	}
	return err
}

// onRun handles a request on the run subject. It must not block: it sees every agent's requests, one at a time.
func (p *producer) onRun(m *nats.Msg) {
	in := &arrival{id: ulid.Make().String(), agent: strings.TrimPrefix(m.Subject, protocol.Run), header: m.Header, body: m.Data, at: time.Now()}
	if m.Reply != "" && !protocol.OwnsReply(in.agent, m.Reply) {
		p.Log.Warn("dropped a request whose reply subject is not the sender's", "agent", in.agent, "inbox_prefix", protocol.InboxPrefix(in.agent))
		return
	}
	respond := func(result *pb.Result) {
		if code := result.Error.GetCode(); code == pb.CodeRateLimited || code == pb.CodeBacklogFull { // these become no job
			p.group.Go(func() { p.Jobs.CountLimited(in.agent, result.Error) })
		}
		if err := protocol.Respond(m, result); err != nil {
			p.Log.Warn("could not reply", "job", result.Id, "error", err)
		}
	}
	arrived, refusal := p.enter(in)
	if refusal != nil {
		respond(turnedAway(in, refusal))
		return
	}
	p.group.Go(func() {
		j, err := p.admit(p.group.Context, in)
		arrived()
		if err != nil {
			respond(turnedAway(in, protocol.AsRefusal(err)))
			return
		}
		respond(p.Fleet.Present(p.Jobs.Wait(p.group.Context, j, in.wait, job.Settled)))
	})
}

// turnedAway is the reply for a request that did not become a job.
func turnedAway(in *arrival, cause *pb.Error) *pb.Result {
	j := &record.Job{Result: &pb.Result{Agent: in.agent, Status: string(job.StatusOf(cause)), ChangeStatus: pb.ChangeNone, Error: cause}}
	j.Result.Message = review.Describe(j)
	return j.Result
}
