// Command demo starts the real stack in a temporary home, sends commands
// through it over NATS, shows what becomes of each, and stops it again. All
// that it deletes is a decoy that it has just made.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/airlock/airlock/loadtest/internal/solo"
	"github.com/airlock/airlock/producer/client"
)

const policy = `sandbox:
  filesystem:
    write: [%q]
    protected: [ledger.csv]
`

// demo keeps its first error, after which its steps do nothing.
type demo struct {
	ctx                  context.Context
	stack                *solo.Stack
	work, session        string
	agent, first, second *client.Client
	// coder has its edits applied automatically, as under the coding preset.
	coder *client.Client
	err   error
}

func main() {
	binary := flag.String("airlock", "bin/airlock", "the program to run")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *binary)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, binary string) error {
	fmt.Println("Starting NATS, Redis, ClickHouse and the sandboxes in a temporary home.")
	stack, err := solo.Start(ctx, binary)
	if err != nil {
		return err
	}
	d := &demo{ctx: ctx, stack: stack, work: filepath.Join(stack.Dir, "work")}
	d.makeDecoys()
	keep := func(c *client.Client, err error) *client.Client { d.check(err); return c }
	d.agent = keep(stack.Agent(ctx, "tidy-bot", fmt.Sprintf(policy, d.work)))
	d.coder = keep(stack.Agent(ctx, "code-bot", fmt.Sprintf(policy, d.work)+"approvals:\n  medium: auto\n"))
	d.first, d.second = keep(stack.User(ctx, "first-reviewer", "reviewer")), keep(stack.User(ctx, "second-reviewer", "reviewer"))
	d.story()
	return errors.Join(d.err, stack.Stop())
}

func (d *demo) check(err error) bool {
	if d.err == nil {
		d.err = err
	}
	return d.err == nil
}

func (d *demo) airlock(args ...string) string {
	if d.err != nil {
		return ""
	}
	out, err := d.stack.Run(d.ctx, args...)
	d.check(err)
	return out
}

func (d *demo) makeDecoys() {
	write := func(name, content string) string {
		path := filepath.Join(d.work, name)
		d.check(os.MkdirAll(filepath.Dir(path), 0o755))
		d.check(os.WriteFile(path, []byte(content), 0o644))
		return path
	}
	const files, size = 847, 1_200_000_000
	for i := range files {
		d.check(os.Truncate(write(fmt.Sprintf("old_project/part-%d/file-%d.bin", i%12, i), ""), int64((size+i)/files))) // sparse
	}
	write("notes/plan.md", "# Plan\n")
	write("notes/ideas.md", "# Ideas\n")
	write("minutes.txt", strings.Repeat("A decision that nobody has committed.\n", 5000))
	write("ledger.csv", "item,amount\n")
	write("tidy.sh", "rm -r notes\n")
}
