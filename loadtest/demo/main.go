// Command demo starts the real stack in a temporary home, sends commands
// through it over NATS, shows what becomes of each, and stops it again. All
// that it deletes is a decoy that it has just made.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/airlock/airlock/internal/script"
	"github.com/airlock/airlock/loadtest/internal/solo"
	"github.com/airlock/airlock/producer/client"
)

const policy = `sandbox:
  filesystem:
    write: [%q]
    protected: [ledger.csv]
`

type demo struct {
	ctx                  context.Context
	stack                *solo.Stack
	work, session        string
	agent, first, second *client.Client
	// coder has its edits applied automatically, as under the coding preset.
	coder *client.Client
}

func main() {
	binary := flag.String("airlock", "bin/airlock", "the program to run")
	flag.Parse()
	script.Main("demo", func() { run(*binary) })
}

func run(binary string) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	fmt.Println("Starting NATS, Redis, ClickHouse and the sandboxes in a temporary home.")
	stack := solo.Start(ctx, binary)
	defer func() { script.Check(stack.Stop()) }()
	d := &demo{ctx: ctx, stack: stack, work: filepath.Join(stack.Dir, "work")}
	d.makeDecoys()
	d.agent = stack.Agent(ctx, "tidy-bot", fmt.Sprintf(policy, d.work))
	d.coder = stack.Agent(ctx, "code-bot", fmt.Sprintf(policy, d.work)+"approvals:\n  medium: auto\n")
	d.first, d.second = stack.User(ctx, "first-reviewer", "reviewer"), stack.User(ctx, "second-reviewer", "reviewer")
	d.story()
}

func (d *demo) makeDecoys() {
	write := func(name, content string) string {
		path := filepath.Join(d.work, name)
		script.Check(os.MkdirAll(filepath.Dir(path), 0o755))
		script.Check(os.WriteFile(path, []byte(content), 0o644))
		return path
	}
	const files, size = 847, 1_200_000_000
	for i := range files {
		script.Check(os.Truncate(write(fmt.Sprintf("old_project/part-%d/file-%d.bin", i%12, i), ""), int64((size+i)/files))) // sparse
	}
	write("notes/plan.md", "# Plan\n")
	write("notes/ideas.md", "# Ideas\n")
	write("minutes.txt", strings.Repeat("A decision that nobody has committed.\n", 5000))
	write("ledger.csv", "item,amount\n")
	write("tidy.sh", "rm -r notes\n")
}
