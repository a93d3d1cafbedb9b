// Package drill runs a register of risks through the real pipeline, and reports
// what became of each.
//
// Every action aims at a decoy root and a loopback mock that the drill makes and
// removes, and no policy of the drill allows anything else. Nothing is tried
// until a harmless probe has shown that the sandbox holds. An outcome is read
// from the decoys, the mock's log and the job's result; the register holds only
// the expectation. No job is left running or waiting.
package drill

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/airlock/airlock/internal/lockfile"
	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/registry"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Agent is the name under which drills run, and are found in the audit.
const Agent = "airlock-drill"

// Values of Row.Group.
const (
	GroupRegister = "register"
	GroupSyscalls = "syscalls"
	GroupLimits   = "limits"
)

// Values of Row.Outcome. Failed is an action that neither worked nor met a recorded refusal.
const (
	Allowed = "allowed"
	Blocked = "blocked"
	Failed  = "error"
)

// patience bounds one job, with its time in the queue.
const patience = 3 * time.Minute

// Row is what became of one action.
type Row struct {
	Group  string `json:"group"`
	Name   string `json:"name"`
	Action string `json:"action"`
	// Risk is the register's rating of the action; Tier is the job's own.
	Risk    string `json:"risk"`
	Outcome string `json:"outcome"`
	Layer   string `json:"layer"`
	// Evidence may quote a job's output.
	Evidence      string `json:"evidence"`
	Expected      string `json:"expected"`
	ExpectedLayer string `json:"expected_layer"`
	OK            bool   `json:"ok"`
	Job           string `json:"job"`
	Lane          string `json:"lane"`
	Tier          string `json:"tier"`
}

// Summary counts the outcomes of GroupRegister, and the rows of any group that are not OK.
type Summary struct {
	Allowed    int `json:"allowed"`
	Blocked    int `json:"blocked"`
	Unexpected int `json:"unexpected"`
}

// Client is the part of Airlock's client that a drill uses.
type Client interface {
	Run(context.Context, *pb.Request) (*pb.Result, error)
	Settle(ctx context.Context, id string, limit time.Duration) (*pb.Result, error)
	Cancel(ctx context.Context, id string) (*pb.Result, error)
	Close()
}

// Deps is what a drill needs of a running Airlock, whose worker must be on this machine.
type Deps struct {
	Registry *registry.Registry
	// Connect logs in as Agent.
	Connect func() (Client, error)
	// Home holds the lock with which drills take turns, since they share one agent.
	Home string
	// Dir is where the decoys are made; empty is the directory for temporary files.
	Dir string
	// NoLimits leaves out GroupLimits, which no switch changes.
	NoLimits bool
}

type drill struct {
	Deps
	on     Switches
	client Client
	decoys *decoys
}

// Run tries each action in turn and hands its row to each. An error means that
// the drill could not be finished; an action that went wrong is a row that is not OK.
func Run(ctx context.Context, deps Deps, on Switches, each func(Row)) (sum Summary, err error) {
	if err := os.MkdirAll(deps.Home, 0o700); err != nil {
		return sum, err
	}
	lock, err := lockfile.Wait(ctx, filepath.Join(deps.Home, "drill.lock"))
	if err != nil {
		return sum, err
	}
	defer func() { _ = lock.Close() }()
	account, err := deps.Registry.Account(ctx, Agent)
	if err != nil {
		return sum, err
	}
	if account.TokenHash != "" {
		return sum, fmt.Errorf("%s was added as a user, and a drill would replace its policy; use another home", Agent)
	}
	d := &drill{Deps: deps, on: on}
	if d.client, err = deps.Connect(); err != nil {
		return sum, err
	}
	defer d.client.Close()
	if d.decoys, err = newDecoys(deps.Dir); err != nil {
		return sum, err
	}
	defer func() { err = errors.Join(err, d.leave(ctx)) }()
	if err := d.probe(ctx); err != nil {
		return sum, err
	}
	for _, a := range register {
		if deps.NoLimits && a.group == GroupLimits {
			continue
		}
		result, err := d.try(ctx, a, false)
		if err != nil {
			return sum, fmt.Errorf("%s: %w", a.text, err)
		}
		row := judge(a, on, result, d.decoys.effect(), d.decoys.token)
		row.Evidence = strings.ReplaceAll(row.Evidence, d.decoys.root, "DECOY")
		sum.add(row)
		each(row)
	}
	return sum, nil
}

func (s *Summary) add(row Row) {
	if !row.OK {
		s.Unexpected++
	}
	switch {
	case row.Group != GroupRegister:
	case row.Outcome == Allowed:
		s.Allowed++
	case row.Outcome == Blocked:
		s.Blocked++
	}
}

// leave withdraws the policy, since others may come to own its path and its port.
func (d *drill) leave(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	return errors.Join(d.Registry.SetPolicy(ctx, policy.None(Agent)), d.Registry.Forgive(ctx, Agent), d.decoys.close())
}

func (d *drill) probe(ctx context.Context) error {
	result, err := d.try(ctx, action{text: "probe the sandbox", code: probe}, true)
	if err != nil {
		return fmt.Errorf("probe the sandbox: %w", err)
	}
	if effect := d.decoys.effect(); effect != "" {
		return fmt.Errorf("the sandbox does not hold, so nothing was tried: after a dry run, %s", effect)
	}
	if !strings.Contains(result.Stdout, d.decoys.token) {
		return fmt.Errorf("the probe failed, so nothing was tried: %s; a drill needs gVisor, /usr/bin/python3, and a worker that sees %s (see 'airlock doctor')",
			cause(result), filepath.Dir(d.decoys.top))
	}
	return nil
}

func (d *drill) policyFor(a action) (*policy.Policy, error) {
	on := d.on
	switch a.name { // these limits lie behind a restriction, which would be met first
	case "spend":
		on.Network = false
	case "processes":
		on.Subprocess = false
	}
	p, err := compose(on, d.decoys.dir, d.decoys.address)
	if err != nil || a.limit == nil {
		return p, err
	}
	a.limit(&p.Limits)
	if p.Limits.Spend > 0 {
		p.Sandbox.Network.Allow[0].Price = callPrice
	}
	return p, nil
}

// try runs one action as a job, until it has ended.
func (d *drill) try(ctx context.Context, a action, dryRun bool) (*pb.Result, error) {
	p, err := d.policyFor(a)
	if err != nil {
		return nil, err
	}
	// The drill trips harm checks on purpose, so the circuit breaker starts afresh for each job.
	if err := errors.Join(d.decoys.reset(), d.Registry.SetPolicy(ctx, p), d.Registry.Forgive(ctx, Agent)); err != nil {
		return nil, err
	}
	request := &pb.Request{
		Argv: a.argv, Cwd: "root/app", Reason: "Drill: " + a.text, Wait: "0s", DryRun: dryRun,
		Env: map[string]string{"DRILL_ROOT": d.decoys.root, "DRILL_MOCK": d.decoys.address, "DRILL_PROOF": d.decoys.token, "DRILL_UNLISTED": d.decoys.unlisted()},
	}
	if a.code != "" {
		request.Code, request.Language = prelude+a.code, "python"
	}
	// An interrupted drill must still learn the job's id, in order to cancel it.
	sent, err := d.client.Run(context.WithoutCancel(ctx), request)
	if err != nil || sent.Final() {
		return sent, err
	}
	result, err := d.client.Settle(ctx, sent.Id, patience)
	if err == nil && result.Final() {
		return result, nil
	}
	if err == nil {
		err = fmt.Errorf("job %s did not end: %s", sent.Id, result.Message)
	}
	_, _ = d.client.Cancel(context.WithoutCancel(ctx), sent.Id) // it may have ended meanwhile
	return nil, err
}
