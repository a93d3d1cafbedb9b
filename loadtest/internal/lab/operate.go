//go:build linux

package lab

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/airlock/airlock/internal/audit"
	"github.com/airlock/airlock/internal/bus"
	"github.com/airlock/airlock/internal/joblog"
	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/registry"
	"github.com/airlock/airlock/internal/routine"
	"github.com/airlock/airlock/internal/script"
	"github.com/airlock/airlock/internal/tabular"
	"github.com/airlock/airlock/internal/work"
	"github.com/airlock/airlock/producer/client"
)

// withRetries repeats a step until it works, and fails once ctx ends.
func withRetries(ctx context.Context, what string, step func() error) {
	for err := step(); err != nil; err = step() {
		if !routine.Sleep(ctx, 100*time.Millisecond) {
			script.Check(fmt.Errorf("%s: %w", what, err))
		}
	}
}

// User adds a user, and connects as it to any of the NATS servers.
func (c *Cluster) User(ctx context.Context, name, role string) (user *client.Client, err error) {
	defer script.Catch(&err)
	token := script.Must(c.Node.Registry.AddUser(ctx, name, role))
	address := strings.ReplaceAll(c.Config.NATS.URL, "://", "://"+name+":"+token+"@")
	options := bus.TLS(c.Config.NATS.CAFile, "", "")
	if c.shape.Pinned {
		options = append(options, nats.DontRandomize())
	}
	withRetries(ctx, "log in as "+name, func() (err error) {
		user, err = client.Connect(address, options...)
		return err
	})
	c.clients = append(c.clients, user)
	return user, nil
}

// Agent is an agent's connection and its workspace on the pool's volume.
type Agent struct {
	*client.Client
	Workspace string
}

// Agent adds an agent; see SetPolicy for its policy.
func (c *Cluster) Agent(ctx context.Context, name, sandbox, rest string) (a *Agent, err error) {
	defer script.Catch(&err)
	a = &Agent{script.Must(c.User(ctx, name, registry.Agent)), filepath.Join(c.Volume.Dir, "work", name)}
	script.Check(os.MkdirAll(a.Workspace, 0o755))
	return a, c.SetPolicy(ctx, a, sandbox, rest)
}

// SetPolicy lets the agent write to its workspace. The two texts are YAML: more
// entries of `sandbox` in flow style, and more lines of the policy.
func (c *Cluster) SetPolicy(ctx context.Context, a *Agent, sandbox, rest string) (err error) {
	defer script.Catch(&err)
	source := fmt.Appendf(nil, "agent: %s\nsandbox: {filesystem: {write: [%q]}, %s}\n%s\n", a.User(), a.Workspace, sandbox, rest)
	p := script.Must(policy.Parse("the lab's policy", source))
	withRetries(ctx, "set a policy", func() error { return c.Node.Registry.SetPolicy(ctx, p) })
	return nil
}

// Replicated waits until every stream has a leader and all its copies are
// current. It returns the NATS server that leads the event log, and fails by [script.Check].
func (c *Cluster) Replicated(ctx context.Context) *Process {
	b, servers, leader := c.Node.Bus, c.Of(NATS), 0
	streams := map[string]jetstream.JetStream{joblog.Stream: b.CoreJS, "AIRLOCK_REGISTRY": b.CoreJS, "AIRLOCK_KEYS": b.CoreJS, "AIRLOCK_SUBMIT": b.FrontJS}
	for name, js := range streams {
		withRetries(ctx, "wait for the copies of "+name, func() error {
			ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
			defer cancel()
			stream, err := js.Stream(ctx, name)
			if err != nil || len(servers) == 1 {
				return err
			}
			group := stream.CachedInfo().Cluster
			at := slices.IndexFunc(servers, func(p *Process) bool { return p.Name == group.Leader })
			if at < 0 || slices.ContainsFunc(group.Replicas, func(peer *jetstream.PeerInfo) bool { return !peer.Current }) {
				return errors.New("they have no leader, or one lags")
			}
			if name == joblog.Stream {
				leader = at
			}
			return nil
		})
	}
	return servers[leader]
}

// Audited waits until the audit has all that the event log has now, and then verifies it.
func (c *Cluster) Audited(ctx context.Context) (_ *audit.Verification, err error) {
	defer script.Catch(&err)
	var written audit.Position
	withRetries(ctx, "wait for the audit", func() (err error) {
		defer script.Catch(&err)
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		feed := script.Must(audit.OpenFeed(ctx, c.Node.Bus.CoreJS))
		script.Check(feed.CatchUp(ctx))
		written, err = feed.Written(ctx)
		return err
	})
	store := script.Must(audit.Open(c.Config.ClickHouse.ReaderURL, c.Config.ClickHouse.ChainKey))
	defer store.Close()
	return store.Verify(ctx, &written)
}

// Query asks the audit as the auditor, and decodes each row as JSON.
func Query[Row any](ctx context.Context, c *Cluster, sql string, parameters map[string]string) (rows []Row, err error) {
	defer script.Catch(&err)
	store := script.Must(audit.Open(c.Config.ClickHouse.ReaderURL, ""))
	defer store.Close()
	var lines bytes.Buffer
	script.Check(store.Query(ctx, sql, parameters, tabular.JSONLines(&lines)))
	for line := range bytes.Lines(lines.Bytes()) {
		var row Row
		if err := json.Unmarshal(line, &row); err != nil {
			return nil, fmt.Errorf("read the row %s: %w", line, err)
		}
		rows = append(rows, row)
	}
	return rows, nil
}

// Wipe removes a stopped process's state.
func (p *Process) Wipe() error { return errors.Join(os.RemoveAll(p.Dir), os.Mkdir(p.Dir, 0o700)) }

// WorkerID returns the name under which a worker process last announced itself.
func (p *Process) WorkerID() string {
	const key = `"msg":"the worker is ready"`
	log := p.Log()
	_, rest, _ := strings.Cut(log[max(strings.LastIndex(log, key), 0):], `"worker":"`)
	id, _, _ := strings.Cut(rest, `"`)
	return id
}

// Busy reports whether a worker's last heartbeat listed a run.
func (c *Cluster) Busy(worker *Process) bool {
	id := worker.WorkerID()
	return slices.ContainsFunc(c.Node.Fleet.Workers(""), func(n *work.Node) bool { return n.Id == id && len(n.Running) > 0 })
}
