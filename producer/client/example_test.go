package client_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"testing"

	"go.uber.org/goleak"

	"github.com/airlock/airlock/producer/client"
	airlockv1 "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/server"
)

// The examples get their addresses and a workspace from here. Yours come from "airlock user add".
var agentURL, reviewerURL, workspace string

func TestMain(m *testing.M) {
	home := must(os.MkdirTemp("", "airlock-"))
	airlock := &server.Server{Config: server.Config{Home: home}, Log: io.Discard}
	if err := airlock.Start(context.Background()); err != nil {
		log.Fatal(err)
	}
	agentURL, reviewerURL, workspace = airlock.AgentURL(), airlock.ReviewerURL(), must(os.MkdirTemp("", "work-"))
	m.Run()
	if err := errors.Join(airlock.Close(), os.RemoveAll(home), os.RemoveAll(workspace), goleak.Find()); err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}

func ExampleClient_Follow() {
	agent := must(client.Connect(agentURL))
	defer agent.Close()
	request := &airlockv1.Request{Command: "echo one; sleep 1; echo two; exit 3"}
	result := must(agent.Follow(context.Background(), request, os.Stdout, os.Stderr))
	fmt.Println(result.Status, result.GetExitCode())
	// Output:
	// one
	// two
	// completed 3
}

// An agent's change waits until a reviewer approves it, and can then be undone.
func ExampleClient_Approve() {
	ctx := context.Background()
	agent, reviewer := must(client.Connect(agentURL)), must(client.Connect(reviewerURL))
	defer agent.Close()
	defer reviewer.Close()

	job := must(agent.Run(ctx, &airlockv1.Request{Command: "echo hello > notes.txt", Workspace: workspace}))
	fmt.Println(job.ChangeStatus)

	var refusal *airlockv1.Error
	if _, err := agent.Approve(ctx, job.Id, "", ""); errors.As(err, &refusal) {
		fmt.Println("the agent itself:", refusal.Code)
	}
	fmt.Println(must(reviewer.Approve(ctx, job.Id, job.Approval.Digest, "fine")).ChangeStatus)
	fmt.Println(must(reviewer.Undo(ctx, job.Id)).ChangeStatus)
	// Output:
	// held
	// the agent itself: forbidden
	// applied
	// undone
}
