// Package mcpserver offers an agent's side of Airlock as MCP tools.
//
// Every tool is a job in one session, or follows one, so all of them see the
// same files, held changes included. None can decide on a job. Each answers
// within Patience. Clients show a model either the text or the structured
// result, so both are made from one value, and each is complete and bounded.
package mcpserver

import (
	"context"
	"errors"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/airlock/airlock/producer/client"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

const (
	// Patience bounds a call, well within the minute after which clients give up.
	Patience = 27 * time.Second
	// reserve is the part of Patience that is kept for writing the answer.
	reserve = 7 * time.Second
)

const instructions = `Airlock runs shell commands in a sandbox, on a copy-on-write view of the workspace.
The working directory, exported variables and /tmp last from call to call.
Changes may be held until a person approves them. Your later calls already see held changes, so carry on; only these tools see them.
You cannot approve anything. Each result's message says what happened, and next says what to do.`

// Config says how the tools reach Airlock.
type Config struct {
	// Connect logs in as an agent. Each call does, so a stack may restart between calls.
	Connect func(context.Context) (*client.Client, error)
	// Workspace is the one to work in. Without it the policy's serves, else DefaultWorkspace.
	Workspace, DefaultWorkspace string
	Session                     string
	Version                     string
}

// New returns a server with every tool.
func New(cfg Config) *mcp.Server {
	server := mcp.NewServer(&mcp.Implementation{Name: "airlock", Title: "Airlock", Version: cfg.Version}, &mcp.ServerOptions{Instructions: instructions})
	reads := &mcp.ToolAnnotations{ReadOnlyHint: true}
	add(server, cfg, (*call).run, &mcp.Tool{Name: "run",
		Description: "Run a bash command in the sandbox. A job that takes over 20 seconds, or that needs approval, returns its id and the next step."})
	add(server, cfg, (*call).wait, &mcp.Tool{Name: "wait", Annotations: reads,
		Description: "Wait up to 20 seconds for a running job to end, or for a person to decide on a held one."})
	add(server, cfg, (*call).cancel, &mcp.Tool{Name: "cancel",
		Description: "End a job that is queued, running or held. Its changes are discarded, and so are the held changes that came after them."})
	add(server, cfg, (*call).readOutput, &mcp.Tool{Name: "read_output", Annotations: reads,
		Description: "Read a page of a job's output, such as the middle that its result left out."})
	add(server, cfg, (*call).readFile, &mcp.Tool{Name: "read_file", Annotations: reads,
		Description: "Read a page of a text file as your commands see it, held changes included."})
	add(server, cfg, (*call).writeFile, &mcp.Tool{Name: "write_file",
		Description: "Create or replace a text file, and the directories above it. The change is gated like a command's."})
	add(server, cfg, (*call).editFile, &mcp.Tool{Name: "edit_file", Description: "Replace exact text in a file. The change is gated like a command's."})
	return server
}

// call is one use of a tool.
type call struct {
	Config
	agent *client.Client
}

func add[In any](server *mcp.Server, cfg Config, do func(*call, context.Context, In) (*result, error), tool *mcp.Tool) {
	mcp.AddTool(server, tool, func(ctx context.Context, _ *mcp.CallToolRequest, in In) (*mcp.CallToolResult, *result, error) {
		ctx, cancel := context.WithTimeout(ctx, Patience)
		defer cancel()
		agent, err := connect(ctx, cfg)
		var out *result
		if err == nil {
			defer agent.Close()
			out, err = do(&call{cfg, agent}, ctx, in)
		}
		if err != nil {
			out = failure(err)
		}
		return &mcp.CallToolResult{IsError: out.failed, Content: []mcp.Content{&mcp.TextContent{Text: out.text()}}}, out, nil
	})
}

// connect lets a first start of the stack, which may take minutes, go on after the call has given up.
func connect(ctx context.Context, cfg Config) (*client.Client, error) {
	type login struct {
		agent *client.Client
		err   error
	}
	done, gone := make(chan login), make(chan struct{})
	defer close(gone)
	go func() {
		agent, err := cfg.Connect(context.WithoutCancel(ctx))
		select {
		case done <- login{agent, err}:
		case <-gone:
			if err == nil {
				agent.Close()
			}
		}
	}()
	select {
	case l := <-done:
		return l.agent, l.err
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-time.After(left(ctx)):
		return nil, &pb.Error{Code: pb.CodeUnavailable, Message: "Airlock is still starting, and nothing was run; call the tool again"}
	}
}

// left is how long the call may still wait for something.
func left(ctx context.Context) time.Duration {
	deadline, _ := ctx.Deadline()
	return max(time.Until(deadline)-reserve, 0)
}

// send runs a job in the session until it settles or the time is up. If the client cancels the call, so is the job.
func (c *call) send(ctx context.Context, q *pb.Request) (*pb.Result, error) {
	q.Workspace, q.DefaultWorkspace, q.Session, q.Wait = c.Workspace, c.DefaultWorkspace, c.Session, "100ms"
	limit := left(ctx)
	if q.Background {
		limit = min(limit, time.Second) // long enough to hear of a mistake
	}
	began := time.Now()
	// The job's id must arrive even if the client cancels the call, since canceling the job needs it.
	steady, stop := context.WithTimeout(context.WithoutCancel(ctx), left(ctx)+reserve)
	defer stop()
	r, err := c.agent.Run(steady, q)
	if err != nil || !r.Active() {
		return r, err
	}
	settled, err := c.agent.Settle(ctx, r.Id, limit-time.Since(began))
	if errors.Is(ctx.Err(), context.Canceled) {
		return c.agent.Cancel(steady, r.Id)
	}
	if err != nil {
		return r, nil // the job goes on, and the agent needs its id more than this error
	}
	return settled, nil
}
