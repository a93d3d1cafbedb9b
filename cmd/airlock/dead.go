package main

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/airlock/airlock/internal/audit"
	"github.com/airlock/airlock/internal/bus"
	"github.com/airlock/airlock/internal/joblog"
	"github.com/airlock/airlock/internal/node"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/show"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func newDeadCommand(a *app) *cobra.Command {
	list := command("list", "List the dead letters", "airlock dead list")
	a.auditing(list, func(ctx context.Context, s *audit.Client) error {
		return s.Ask(ctx, audit.Question{Name: "dead"}, a.sink())
	})
	retry := command("retry ID", "Queue a dead letter again", "airlock dead retry 01JB8Z3V5N6Q7R8S9T0V1W2X3Y")
	return parent("dead", "List and retry jobs that kept killing their workers", list, a.operating(retry, a.retryDeadLetter))
}

func (a *app) retryDeadLetter(ctx context.Context, n *node.Node, args []string) error {
	result := &pb.Result{}
	err := bus.Call(ctx, n.Bus.Core, bus.Retry, 10*time.Second, &record.Admin{Actor: joblog.ActorOf(ctx), Subject: strings.ToUpper(args[0])}, result)
	if errors.Is(err, nats.ErrNoResponders) {
		return errors.New("no monitor is running; start one, and try again")
	}
	if err != nil {
		return err
	}
	return render(a, result, show.New(a.stdout).Result)
}
