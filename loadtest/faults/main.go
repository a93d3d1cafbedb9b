//go:build linux

// Command faults sends jobs through a cluster of real processes while each kind
// is killed, paused and cut off, and checks that none was lost, applied twice or
// applied without approval. It exits with 1 if one was. docs/cluster.md has the method.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/airlock/airlock/loadtest/internal/faults"
	"github.com/airlock/airlock/loadtest/internal/lab"
)

// maxJobs bounds the run's two disks, which are memory: 64 KiB each for a job.
const maxJobs = 50_000

func main() {
	lab.Enter()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "faults:", err)
		os.Exit(1)
	}
}

func run() error {
	options := faults.Options{Progress: os.Stderr}
	flag.IntVar(&options.Jobs, "jobs", 10_000, "how many jobs to send")
	flag.Uint64Var(&options.Seed, "seed", 1, "fixes the jobs and the order of the faults")
	flag.DurationVar(&options.Hold, "hold", 10*time.Second, "how long each fault lasts")
	flag.StringVar(&options.Logs, "logs", "", "keep the processes' logs in this `directory`")
	limit := flag.Duration("limit", time.Hour, "send no more after this long, and check what was sent")
	asJSON := flag.Bool("json", false, "print the report as JSON")
	flag.Parse()
	if options.Jobs < 1 || options.Jobs > maxJobs {
		return fmt.Errorf("-jobs must be from 1 to %d", maxJobs)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, *limit)
	defer cancel()

	report, err := faults.Run(ctx, options)
	switch {
	case report == nil:
		return err
	case *asJSON:
		err = errors.Join(err, json.NewEncoder(os.Stdout).Encode(report))
	default:
		fmt.Print(report)
	}
	if len(report.Violations) > 0 {
		err = errors.Join(err, errors.New("a guarantee was broken; run again with -logs DIR to keep the logs"))
	}
	return err
}
