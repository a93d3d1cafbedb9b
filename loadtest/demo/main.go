// Command demo starts the real stack in a temporary home, sends commands
// through it over NATS, shows what becomes of each, and stops it again. All
// that it deletes is a decoy that it has just made.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/airlock/airlock/producer/client"
)

const policyText = `agent: tidy-bot
sandbox:
  filesystem:
    write: [%q]
    protected: [ledger.csv]
`

// demo stops at its first error: later steps then do nothing.
type demo struct {
	ctx           context.Context
	binary, dir   string
	work          string
	agent         *client.Client
	first, second *client.Client
	err           error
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
	dir, err := os.MkdirTemp("", "airlock-demo-")
	if err != nil {
		return err
	}
	d := &demo{ctx: ctx, binary: binary, dir: dir, work: filepath.Join(dir, "work")}
	d.start()
	d.story()
	for _, c := range []*client.Client{d.agent, d.first, d.second} {
		if c != nil {
			c.Close()
		}
	}
	fmt.Println()
	return errors.Join(d.err, d.command(context.WithoutCancel(ctx), "down").Run(), os.RemoveAll(dir))
}

func (d *demo) check(err error) bool {
	if d.err == nil {
		d.err = err
	}
	return d.err == nil
}

func (d *demo) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, d.binary, args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "AIRLOCK_") && !strings.HasPrefix(v, "AIRLOCK_RUNTIMES_")
	})
	cmd.Env, cmd.Stderr = append(cmd.Env, "AIRLOCK_HOME="+filepath.Join(d.dir, "home")), os.Stderr
	return cmd
}

func (d *demo) airlock(args ...string) string {
	if d.err != nil {
		return ""
	}
	out, err := d.command(d.ctx, args...).Output()
	if err != nil {
		d.check(fmt.Errorf("airlock %s: %w", args[0], err))
	}
	return string(out)
}

func (d *demo) user(name, role string) *client.Client {
	var user struct {
		URL string `json:"nats_url"`
	}
	if !d.check(json.Unmarshal([]byte(d.airlock("user", "add", name, "--role", role, "--json")), &user)) {
		return nil
	}
	c, err := client.Connect(user.URL)
	d.check(err)
	return c
}

func (d *demo) write(name, content string) string {
	path := filepath.Join(d.work, name)
	d.check(os.MkdirAll(filepath.Dir(path), 0o755))
	d.check(os.WriteFile(path, []byte(content), 0o644))
	return path
}

func (d *demo) start() {
	const files, size = 847, 1_200_000_000
	for i := range files {
		d.check(os.Truncate(d.write(fmt.Sprintf("old_project/part-%d/file-%d.bin", i%12, i), ""), int64((size+i)/files))) // sparse
	}
	d.write("notes/plan.md", "# Plan\n")
	d.write("notes/ideas.md", "# Ideas\n")
	d.write("ledger.csv", "item,amount\n")
	d.write("tidy.sh", "rm -r notes\n")
	policy := d.write("../tidy-bot.yaml", fmt.Sprintf(policyText, d.work))

	fmt.Println("Starting NATS, Redis, ClickHouse and the sandboxes in a temporary home.")
	d.airlock("up", "--detach")
	fmt.Print(d.airlock("policy", "add", policy))
	d.agent, d.first, d.second = d.user("tidy-bot", "agent"), d.user("first-reviewer", "reviewer"), d.user("second-reviewer", "reviewer")
}
