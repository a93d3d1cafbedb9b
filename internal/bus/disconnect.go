package bus

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	// listSubject has each server list the connections of the asker's account.
	listSubject = "$SYS.REQ.ACCOUNT.PING.CONNZ"
	// kickSubject, with a server's id, is the one system request that nats.conf gives the core account.
	kickSubject = "airlock.kick."
)

// connection is a client's id on a server.
type connection struct {
	server string
	id     uint64
}

// Disconnect closes a user's connections on every server that answers. NATS checks a login only when it is made, so
// they would otherwise keep their subscriptions.
func (b *Bus) Disconnect(ctx context.Context, user string) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	for { // until none is left, since one may have been logging in just then
		open, err := b.connectionsOf(ctx, user)
		if err != nil || len(open) == 0 {
			return err
		}
		for _, c := range open {
			_, err := b.Core.RequestWithContext(ctx, kickSubject+c.server, fmt.Appendf(nil, `{"cid":%d}`, c.id))
			if errors.Is(err, nats.ErrNoResponders) {
				return errors.New("nats.conf does not let Airlock close them; copy the account $SYS and AIRLOCK_CORE's imports " +
					"from a new 'airlock deploy config', and restart NATS")
			}
			if err != nil {
				return err
			}
		}
	}
}

func (b *Bus) connectionsOf(ctx context.Context, user string) (open []connection, err error) {
	answers, err := b.Front.SubscribeSync(b.Front.NewInbox())
	if err != nil {
		return nil, err
	}
	defer func() { _ = answers.Unsubscribe() }()
	request, _ := json.Marshal(map[string]any{"user": user, "auth": true, "limit": math.MaxInt32}) // it cannot fail
	if err := b.Front.PublishRequest(listSubject, answers.Subject, request); err != nil {
		return nil, err
	}
	// Nothing says how many servers there are, so silence ends the list.
	const first, next = 5 * time.Second, 500 * time.Millisecond
	for patience := first; ; patience = next {
		wait, cancel := context.WithTimeout(ctx, patience)
		msg, err := answers.NextMsgWithContext(wait)
		cancel()
		if patience == next && ctx.Err() == nil && errors.Is(err, context.DeadlineExceeded) {
			return open, nil
		}
		var answer struct {
			Server struct{ ID string }
			Data   struct{ Connections []struct{ CID uint64 } }
			Error  *struct{ Description string }
		}
		if err == nil {
			err = json.Unmarshal(msg.Data, &answer)
		}
		if err == nil && answer.Error != nil {
			err = errors.New(answer.Error.Description)
		}
		if err != nil {
			return nil, fmt.Errorf("list the connections: %w", err)
		}
		for _, c := range answer.Data.Connections {
			open = append(open, connection{answer.Server.ID, c.CID})
		}
	}
}
