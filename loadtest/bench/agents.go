//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/airlock/airlock/producer/client"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Only the limits that a benchmark would reach differ from the defaults.
const policy = `limits:
  rate: 1000000/m
  output: 2GiB
sandbox:
  filesystem:
    write: [%q]
    toolchains: %t
`

// listing is what `ls` prints in a workspace from newWorkspace.
const listing = "a.txt\nd\n"

func write(path, content string) {
	check(os.MkdirAll(filepath.Dir(path), 0o755))
	check(os.WriteFile(path, []byte(content), 0o644))
}

// newWorkspace makes a.txt, and a directory d with so many files.
func (b *bench) newWorkspace(files int) string {
	dir := must(os.MkdirTemp(b.Dir, "work-"))
	write(filepath.Join(dir, "a.txt"), "a\n")
	for i := range files {
		write(filepath.Join(dir, "d", fmt.Sprint(i/100), fmt.Sprint(i)), "")
	}
	return dir
}

type agent struct {
	*client.Client
	bench     *bench
	workspace string
}

// newAgent adds an agent that has sent nothing yet. More lines may follow its policy.
func (b *bench) newAgent(workspace string, toolchains bool, more ...string) agent {
	b.agents++
	return agent{b.Agent(b.ctx, fmt.Sprint("agent-", b.agents), fmt.Sprintf(policy, workspace, toolchains)+strings.Join(more, "\n")), b, workspace}
}

// probed returns the agent after a harmless write has stayed in its sandbox.
func (a agent) probed() agent {
	r := must(a.Run(a.bench.ctx, &pb.Request{Command: "touch probe", DryRun: true}))
	if _, err := os.Lstat(filepath.Join(a.workspace, "probe")); err == nil || r.GetImpact().GetFilesCreated() != 1 {
		check(errors.New("the sandbox does not hold: " + r.Message))
	}
	return a
}

// runs times a command whose result must pass a check. Held jobs are canceled when tidying.
func (a agent) runs(name string, request *pb.Request, right func(*pb.Result) bool) subject {
	ctx := a.bench.ctx
	request.Wait = "10m"
	return subject{
		name: name,
		do: func() (*pb.Result, error) {
			r, err := a.Run(ctx, request)
			if err == nil && (r.ExitCode == nil || r.GetExitCode() != 0 || r.Error != nil || r.Limit != nil || r.GetUsage().GetActivityDropped() > 0 || !right(r)) {
				err = fmt.Errorf("a wrong reply: %.2000v", r)
			}
			return r, err
		},
		tidy: func(r *pb.Result) (err error) {
			if !r.Final() {
				_, err = a.Cancel(ctx, r.Id)
			}
			return err
		},
	}
}

func (a agent) ls() subject {
	return a.runs("Airlock, ls, namespace lane", &pb.Request{Command: "ls"}, func(r *pb.Result) bool { return r.Lane == pb.LaneNamespace && r.Stdout == listing })
}

func (a agent) rm() subject {
	return a.runs("Airlock, rm a.txt, gVisor lane", &pb.Request{Command: "rm a.txt"}, func(r *pb.Result) bool {
		_, gone := os.Lstat(filepath.Join(a.workspace, "a.txt"))
		return gone == nil && r.Lane == pb.LaneGVisor && r.ChangeStatus == pb.ChangeHeld && r.Impact.FilesDeleted == 1
	})
}

// crowd returns one subject for each of n new agents.
func (b *bench) crowd(n int, command func(agent) subject) (subjects []subject) {
	for range n {
		subjects = append(subjects, command(b.newAgent(b.newWorkspace(1), false).probed()))
	}
	return subjects
}
