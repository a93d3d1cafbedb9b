package node

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/airlock/airlock/internal/bus"
	"github.com/airlock/airlock/internal/routine"
)

// loadingHeader, on a request to reload the model, asks each producer for a first answer at once,
// with the same header. The second says how it went, which for a large model takes long.
const loadingHeader = "Airlock-Loading"

// OnReloadModel answers ReloadModel for a producer, until the group ends.
func (n *Node) OnReloadModel(group *routine.Group, load func(context.Context) error) error {
	return bus.Subscribe(group, n.Bus.Core, bus.ReloadModel, "", func(m *nats.Msg) {
		if m.Header.Get(loadingHeader) != "" {
			_ = m.RespondMsg(&nats.Msg{Header: m.Header})
		}
		var problem []byte
		if err := load(group.Context); err != nil {
			problem = []byte(err.Error())
		}
		_ = m.Respond(problem) // the caller reports a missing answer
	})
}

// ReloadModel has the producers load the registry's model, and returns how many have.
func (n *Node) ReloadModel(ctx context.Context) (int, error) {
	answers, err := n.Bus.Core.SubscribeSync(n.Bus.Core.NewInbox())
	if err == nil {
		defer func() { _ = answers.Unsubscribe() }()
		err = n.Bus.Core.PublishMsg(&nats.Msg{Subject: bus.ReloadModel, Reply: answers.Subject, Header: nats.Header{loadingHeader: {"true"}}})
	}
	if err != nil {
		return 0, fmt.Errorf("the producers could not be told: %w", err)
	}
	const first, next, loading = time.Minute, 500 * time.Millisecond, 10 * time.Minute
	var started, done int
	for patience := first; ; {
		wait, cancel := context.WithTimeout(ctx, patience)
		answer, err := answers.NextMsgWithContext(wait)
		cancel()
		switch {
		case errors.Is(err, nats.ErrNoResponders) || patience == next && errors.Is(err, context.DeadlineExceeded):
			return done, nil
		case err != nil:
			return done, fmt.Errorf("only %d of %d producers have confirmed it: %w", done, max(started, 1), err)
		case answer.Header.Get(loadingHeader) != "":
			started++
		case len(answer.Data) > 0:
			return done, fmt.Errorf("a producer kept its old one: %s", answer.Data)
		default:
			done++
		}
		patience = next
		if done < started {
			patience = loading
		}
	}
}
