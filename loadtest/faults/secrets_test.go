//go:build linux

package main

import (
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/node"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/testkit/rig"
	"github.com/airlock/airlock/internal/work"
	"github.com/airlock/airlock/loadtest/internal/lab"
)

// With all that a worker's file holds, nobody can approve a job, add a user or forge a seal.
func TestAWorkersCredentialsGiveNoAuthority(t *testing.T) {
	s := start(t, lab.Shape{})
	file := s.SiteFile("worker.yaml")
	all := s.Config
	for _, secret := range []string{
		all.NATS.IssuerSeed, all.NATS.CorePassword, all.NATS.FrontPassword, all.ClickHouse.ChainKey, all.ClickHouse.URL,
		all.Owner.AgentToken, all.Owner.ReviewerToken,
	} {
		if strings.Contains(rig.Read(file), secret) {
			t.Errorf("worker.yaml holds %.6s…", secret)
		}
	}
	cfg, err := config.Load(file)
	rig.Check(t, err)
	quiet := slog.New(slog.DiscardHandler)
	if n, err := node.Connect(s.ctx, cfg, quiet); err == nil {
		n.Close()
		t.Error("a worker's file opens the registry")
	}
	link, err := node.Join(s.ctx, cfg, nil, quiet)
	rig.Check(t, err)
	defer link.Close()
	refusals := make(chan error, 1)
	link.Conn.SetErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { refusals <- err })
	refused := func(what string, err error) {
		t.Helper()
		rig.Check(t, err)
		select {
		case err = <-refusals:
		case <-time.After(rig.Patience):
		}
		if !errors.Is(err, nats.ErrPermissionViolation) {
			t.Errorf("%s: %v", what, err)
		}
	}
	for _, subject := range []string{
		protocol.Job + "owner.approve", protocol.Run + "local", protocol.Result + "bot.J", "airlock.events.job.J",
		"airlock.registry.account.mallory", "$JS.API.STREAM.LIST", "_INBOX.x", work.Stop, work.Inbox + ".other",
	} {
		refused("publish on "+subject, link.Conn.Publish(subject, []byte("{}")))
	}
	for _, subject := range []string{work.OnClaim, "_INBOX.>", work.MonitorInbox + ".>", protocol.Job + ">"} {
		_, err := link.Conn.SubscribeSync(subject)
		refused("subscribe to "+subject, err)
	}

	// Being asked gives no right to answer, since a worker can ask itself.
	wakes, err := link.Conn.SubscribeSync(work.Wake)
	rig.Check(t, err)
	rig.Check(t, link.Conn.PublishRequest(work.Wake, protocol.Job+"owner.approve", nil))
	asked, err := wakes.NextMsg(rig.Patience)
	rig.Check(t, err)
	refused("answer itself on a reviewer's subject", asked.Respond([]byte("{}")))

	// A monitor answers only to a worker's inbox, so it cannot be made to publish in the worker's place.
	rig.Check(t, link.Conn.PublishRequest(work.OnQuery, protocol.Job+"owner.approve", nil))
	rig.Eventually(t, "the monitor drops it", func() bool { return strings.Contains(s.first(lab.Monitor).Log(), "whose reply subject is not under") })
	s.appliedOnce(s.send("count", ""), "count")
}
