package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/airlock/airlock/internal/node"
	"github.com/airlock/airlock/internal/routine"
	"github.com/airlock/airlock/internal/work"
)

func newWorkersCommand(a *app) *cobra.Command {
	cmd := command("workers", "List the live workers with their pools, lanes and load", "airlock workers --json")
	return a.operating(cmd, a.listWorkers)
}

// rollCall is how long to wait for workers to announce themselves. Connecting has asked them to.
const rollCall = 2 * time.Second

// awaitWorker reports whether a worker of the pool announces itself. The pool "" stands for any.
func awaitWorker(ctx context.Context, n *node.Node, pool string) bool {
	ctx, cancel := context.WithTimeout(ctx, rollCall)
	defer cancel()
	for len(n.Fleet.Workers(pool)) == 0 {
		if !routine.Sleep(ctx, 5*time.Millisecond) {
			return false
		}
	}
	return true
}

// poolWarnings warns of a pool that no worker has.
func poolWarnings(ctx context.Context, n *node.Node, pool string) []string {
	if awaitWorker(ctx, n, pool) {
		return nil
	}
	return []string{fmt.Sprintf("no worker is in the pool %q, so the agent's jobs will wait and then expire; see 'airlock workers'", pool)}
}

func liveWorkers(ctx context.Context, n *node.Node) []*work.Node {
	if awaitWorker(ctx, n, "") {
		routine.Sleep(ctx, 300*time.Millisecond) // for the others, since nothing says how many there are
	}
	return n.Fleet.Workers("")
}

func (a *app) listWorkers(ctx context.Context, n *node.Node, _ []string) error {
	workers, sink := liveWorkers(ctx, n), a.sink()
	if ctx.Err() != nil {
		return ctx.Err()
	}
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
