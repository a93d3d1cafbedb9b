package main

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/airlock/airlock/internal/audit"
	"github.com/airlock/airlock/internal/node"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func init() { register(newDeadCommand) }

func newDeadCommand(a *app) *cobra.Command {
	list := &cobra.Command{
		Use: "list", Short: "List the dead letters", Example: "  airlock dead list", Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx := cmd.Context()
			return a.readAudit(ctx, func(s *auditSession) error { return s.Ask(ctx, audit.Question{Name: "dead"}, a.sink()) })
		},
	}
	retry := &cobra.Command{Use: "retry ID", Short: "Queue a dead letter again", Example: "  airlock dead retry 01JB8Z3V5N6Q7R8S9T0V1W2X3Y", Args: takes(1, 1)}
	return parent("dead", "List and retry jobs that kept killing their workers", list, a.operating(retry, a.retryDeadLetter))
}

func (a *app) retryDeadLetter(ctx context.Context, n *node.Node, args []string) error {
	job, err := n.Jobs.Update(ctx, strings.ToUpper(args[0]), func(job *record.Job, _ *record.Event) error {
		if r := job.Result; r.Status != pb.StatusFailed || r.GetError().GetCode() != pb.CodeDeadLetter {
			return protocol.Refusal(pb.CodeWrongState, "job %s is not a dead letter: its status is %s", r.Id, r.Status)
		}
		job.Crashes = 0
		job.Requeue()
		return nil
	})
	if err != nil {
		return err
	}
	n.Enqueue(ctx, job)
	return a.printResult(job.Result)
}
