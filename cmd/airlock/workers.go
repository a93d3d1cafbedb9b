package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/airlock/airlock/internal/bus"
	"github.com/airlock/airlock/internal/node"
)

func init() { register(newWorkersCommand) }

func newWorkersCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{Use: "workers", Short: "List the live workers with their pools, lanes and load", Example: "  airlock workers --json", Args: takes(0, 0)}
	return a.operating(cmd, a.listWorkers)
}

func (a *app) listWorkers(ctx context.Context, n *node.Node, _ []string) error {
	// Connecting called the roll. Nothing says how many will answer, so silence gets longer.
	for range 8 {
		if !bus.Sleep(ctx, 300*time.Millisecond) {
			return ctx.Err()
		}
		if len(n.Fleet.Workers("")) > 0 {
			break
		}
	}
	workers, sink := n.Fleet.Workers(""), a.sink()
	if len(workers) == 0 {
		a.note("no worker answered; start one with 'airlock worker'")
		return nil
	}
	if err := sink.Columns([]string{"id", "pool", "lanes", "capacity", "running", "sandboxes", "draining", "lane_problem"}); err != nil {
		return err
	}
	for _, w := range workers {
		if err := sink.Row([]any{w.Id, w.Pool, append([]string{}, w.Lanes...), w.Capacity, len(w.Running), w.Sandboxes, w.Draining, w.LaneProblem}); err != nil {
			return err
		}
	}
	return sink.Flush()
}
