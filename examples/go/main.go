// This example runs one command through Airlock with the Go client, and waits
// for the reviewer if it is held.
//
//	AIRLOCK_URL=nats://NAME:TOKEN@HOST:PORT go run ./examples/go 'ls -l'
package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/airlock/airlock/producer/client"
	airlockv1 "github.com/airlock/airlock/proto/airlock/v1"
)

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: AIRLOCK_URL=nats://NAME:TOKEN@HOST:PORT go run ./examples/go COMMAND")
		os.Exit(2)
	}
	result, err := run(context.Background(), os.Args[1])
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
	if result.GetStatus() != airlockv1.StatusCompleted {
		os.Exit(125)
	}
	os.Exit(int(result.GetExitCode()))
}

func run(ctx context.Context, command string) (*airlockv1.Result, error) {
	agent, err := client.Connect(os.Getenv("AIRLOCK_URL"))
	if err != nil {
		return nil, err
	}
	defer agent.Close()
	result, err := agent.Follow(ctx, &airlockv1.Request{Command: command, Reason: "The Go example"}, os.Stdout, os.Stderr)
	for err == nil {
		fmt.Fprintf(os.Stderr, "%s: %s\n", result.Status, result.Message)
		if result.Final() {
			break
		}
		result, err = agent.Wait(ctx, result.Id, time.Hour)
	}
	return result, err
}
