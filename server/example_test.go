package server_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/airlock/airlock/producer/client"
	airlockv1 "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/server"
)

// The whole stack runs in this program, in a home of its own.
func ExampleServer() {
	ctx := context.Background()
	home, err := os.MkdirTemp("", "airlock-")
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = os.RemoveAll(home) }()

	airlock := &server.Server{Config: server.Config{Home: home}, Log: io.Discard}
	if err := airlock.Start(ctx); err != nil {
		log.Panic(err)
	}
	defer func() { _ = airlock.Close() }()

	agent, err := client.Connect(airlock.AgentURL())
	if err != nil {
		log.Panic(err)
	}
	defer agent.Close()
	result, err := agent.Run(ctx, &airlockv1.Request{Command: "echo hello"})
	if err != nil {
		log.Panic(err)
	}
	fmt.Print(result.Status, ": ", result.Stdout)
	// Output: completed: hello
}
