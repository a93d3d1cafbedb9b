package main

import (
	"context"
	"errors"
	"io"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/airlock/airlock/integration"
	"github.com/airlock/airlock/internal/caller"
	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/handoff"
	"github.com/airlock/airlock/producer/client"
)

const (
	// maxKeptLogins is how many agents' connections the stack keeps open for their commands.
	maxKeptLogins = 32
	// maxOfferedCall is as much of a hook's call as the stack reads. A longer one is left to its process.
	maxOfferedCall = 256 << 10
)

// errLeft declines a command that was offered to the stack, so that the process which offered it runs it.
var errLeft = errors.New("the command is left to its process")

// host runs the commands that other processes offer to this stack.
type host struct {
	*app
	cfg *config.Config
	// settings names the variables that configure Airlock. A command whose values differ from the stack's is declined.
	settings []string

	mu     sync.Mutex
	logins map[string]*client.Client
}

// offer is a command on its way through the stack.
type offer struct {
	handoff.Call
	host *host
}

// serveOffers is handoff.Serve for the stack that this process has started.
func (a *app) serveOffers(ctx context.Context) (refuse, end func()) {
	a.noStart = true
	cfg, err := a.ensureStack(ctx)
	if err == nil && !cfg.Chosen("nats.url") && os.Getenv(urlVariable) == "" { // or else commands go to another stack
		h := &host{app: a, cfg: cfg, settings: append(config.Variables(), urlVariable), logins: map[string]*client.Client{}}
		if refuse, end, err = handoff.Serve(cfg.Home, h.handle); err == nil {
			return refuse, end
		}
	}
	if err != nil {
		a.note("hooks and 'airlock run' will start more slowly: %v", err)
	}
	return func() {}, func() {}
}

func (h *host) handle(ctx context.Context, call handoff.Call) (code int) {
	if !h.sameSettings(call.Process) {
		return 0
	}
	a := &app{stdin: strings.NewReader(""), stdout: call.Stdout, stderr: call.Stderr, from: call.Process, offer: &offer{call, h}}
	defer func() {
		if cause := recover(); cause != nil {
			h.note("a command crashed: %v\n%s", cause, debug.Stack())
			a.note("the command crashed: %v", cause)
			code = 125
		}
	}()
	root := emptyRoot(a)
	root.AddCommand(newHookCommand(a), newRunCommand(a))
	root.SetArgs(call.Args)
	root.SetOut(io.Discard) // help is left to the process
	return a.execute(ctx, root)
}

func (h *host) sameSettings(p *caller.Process) bool {
	home := p.Getenv("AIRLOCK_HOME")
	return (home == "" || home == h.cfg.Home) && p.Getenv("SUDO_USER") == os.Getenv("SUDO_USER") && !slices.ContainsFunc(p.Env, func(pair string) bool {
		name, value, _ := strings.Cut(pair, "=")
		return value != "" && slices.Contains(h.settings, name) && value != os.Getenv(name)
	})
}

// take accepts an offered command if it is suitable and has the stack's configuration, and otherwise returns errLeft.
func (a *app) take(suitable bool) error {
	switch {
	case a.offer == nil:
		return nil
	case !suitable || (a.configFile != "" || a.offer.host.configFile != "") && a.configFile != a.offer.host.cfg.File:
		return errLeft
	}
	return a.offer.Take()
}

// answerHook reads a hook's call from standard input, and prints the answer.
func (a *app) answerHook(ctx context.Context, h integration.Hook) error {
	input := a.stdin
	if a.offer != nil {
		file, err := a.offer.Input(h.Patience())
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
		input = io.LimitReader(file, maxOfferedCall)
	}
	answer, err := h.Answer(ctx, input)
	if err == nil {
		err = a.take(true)
	}
	if err == nil {
		_, err = a.stdout.Write(answer)
	}
	return err
}

// loadConfig gives an offered command the configuration that the stack runs with.
func (a *app) loadConfig() (*config.Config, error) {
	if a.offer != nil {
		return a.offer.host.cfg, nil
	}
	return config.Load(a.configFile)
}

// login reuses one connection for an agent's commands, to skip NATS's auth callout. Each request is still checked against its account.
func (h *host) login(name, address string, options []nats.Option) (*client.Client, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.logins[name] == nil && len(h.logins) < maxKeptLogins {
		kept, err := client.Connect(address, append(options, func(o *nats.Options) error {
			o.IgnoreAuthErrorAbort = false // a revoked agent's gives up
			return nil
		})...)
		if err != nil {
			return nil, err
		}
		h.logins[name] = kept
	}
	if kept := h.logins[name]; kept != nil {
		if shared, connected := kept.Share(); connected {
			return shared, nil
		}
	}
	return client.Connect(address, options...)
}
