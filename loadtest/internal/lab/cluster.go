//go:build linux

package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/node"
	"github.com/airlock/airlock/internal/runtimes"
	"github.com/airlock/airlock/internal/script"
	"github.com/airlock/airlock/internal/serverconf"
	"github.com/airlock/airlock/producer/client"
)

// Shape says what a cluster has besides one Redis.
type Shape struct {
	NATS, Producers, Workers, Monitors int
	ClickHouse                         bool
	// Pinned has clients try the NATS servers in order, instead of at random.
	Pinned bool
	// DiskSize is the size of each Disk in bytes; 0 is 64 MiB.
	DiskSize int64
	// Settings are for every role, as key=value.
	Settings []string
	// Logs is a directory that keeps the logs after the cluster has gone, or "".
	Logs string
}

// Cluster is a site as `airlock deploy config` sets it up, with TLS for NATS.
type Cluster struct {
	Config *config.Config
	// Node is the operator's connection.
	Node      *node.Node
	Processes []*Process
	// Volume is the pool's shared disk, with its data and its workspaces.
	Volume *Disk
	// Store is the disk of the first NATS server.
	Store *Disk

	dir     string
	shape   Shape
	network *network
	clients []*client.Client
}

// Start returns once every process serves. After an error it has left nothing.
func Start(ctx context.Context, shape Shape) (_ *Cluster, err error) {
	defer script.Catch(&err)
	c := &Cluster{shape: shape, network: newNetwork(), dir: script.Must(os.MkdirTemp("", "c"))}
	err = script.Try(func() {
		c.lay()
		c.start(ctx, NATS, Redis, ClickHouse)
		withRetries(ctx, "connect to the cluster", func() (err error) {
			c.Node, err = node.Connect(ctx, c.Config, slog.New(slog.DiscardHandler))
			return err
		})
		c.start(ctx, Producer, Worker, Monitor)
	})
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// lay creates the hosts, the disks and the configuration.
func (c *Cluster) lay() {
	counts := map[string]int{NATS: c.shape.NATS, Redis: 1, Producer: c.shape.Producers, Worker: c.shape.Workers, Monitor: c.shape.Monitors}
	site := serverconf.Site{ClickHouse: c.Address(), TLSDir: filepath.Join(c.dir, "tls")}
	if c.shape.ClickHouse {
		counts[ClickHouse] = 1
	}
	for _, kind := range []string{NATS, Redis, ClickHouse, Producer, Worker, Monitor} {
		for range counts[kind] {
			switch p := script.Must(c.Add(kind)); kind {
			case NATS:
				site.NATS = append(site.NATS, p.Address)
			case Redis:
				site.Redis = p.Address
			case ClickHouse:
				site.ClickHouse = p.Address
			}
		}
	}
	size := cmp.Or(c.shape.DiskSize, 64<<20)
	c.Volume = script.Must(NewDisk(filepath.Join(c.dir, "volume"), size))
	c.Store = script.Must(NewDisk(c.Of(NATS)[0].Dir, size))
	script.Must(site.Write(c.SiteFile("")))
	writeCertificates(site.TLSDir, site.NATS)
	script.Check(os.Mkdir(filepath.Join(c.dir, "user"), 0o755))
	c.Config = script.Must(config.Load(c.SiteFile("airlock.yaml")))
}

func (c *Cluster) SiteFile(name string) string { return filepath.Join(c.dir, "site", name) }

// Address is the lab's own address on the cluster's network, for mocks that jobs must reach.
func (c *Cluster) Address() string { return c.network.address(1) }

// Add makes a host for one more process, and does not start it.
func (c *Cluster) Add(kind string) (_ *Process, err error) {
	defer script.Catch(&err)
	h := c.network.addHost()
	name := fmt.Sprintf("%s-%d", kind, len(c.Of(kind))+1)
	p := &Process{host: h, Kind: kind, Name: name, Dir: filepath.Join(c.dir, name), logFile: filepath.Join(cmp.Or(c.shape.Logs, c.dir), name+".log")}
	helper := func(args ...string) *exec.Cmd {
		cmd := exec.Command(self, args...)
		cmd.Env = append(c.environment(p.Dir), partVariable+"="+kind)
		return cmd
	}
	switch kind {
	case NATS:
		file := name + ".conf"
		if c.shape.NATS == 1 {
			file = "nats.conf"
		}
		p.ready, p.command = "Server is ready", func() *exec.Cmd { return helper(c.SiteFile(file), p.Dir) }
	case ClickHouse:
		p.ready, p.command = clickHouseReady, func() *exec.Cmd { return helper(c.SiteFile("airlock.yaml")) }
	case Redis:
		p.ready, p.command = "Ready to accept", func() *exec.Cmd { return c.redisCommand(p) }
	default:
		p.ready, p.command = `"msg":"ready"`, func() *exec.Cmd { return c.roleCommand(p) }
	}
	c.Processes = append(c.Processes, p)
	return p, errors.Join(os.MkdirAll(p.Dir, 0o700), os.MkdirAll(filepath.Dir(p.logFile), 0o700))
}

// redisCommand passes the site's file without its /data, which Redis would enter as it reads the line.
func (c *Cluster) redisCommand(p *Process) *exec.Cmd {
	cmd := exec.Command(runtimes.Find(runtimes.Redis), "-")
	file, err := os.ReadFile(c.SiteFile("valkey.conf"))
	cmd.Stdin, cmd.Err = strings.NewReader(strings.Replace(string(file), `"/data"`, strconv.Quote(p.Dir), 1)), errors.Join(cmd.Err, err)
	return cmd
}

func (c *Cluster) roleCommand(p *Process) *exec.Cmd {
	settings := []string{"worker.data_dir=" + filepath.Join(c.Volume.Dir, "pool")}
	if !c.shape.ClickHouse {
		settings = append(settings, "clickhouse.url=")
	}
	cmd := exec.Command(os.Getenv(binaryVariable), "--config", c.SiteFile(p.Kind+".yaml"), p.Kind)
	for _, setting := range slices.Concat(settings, c.shape.Settings, p.Settings) {
		cmd.Args = append(cmd.Args, "--set", setting)
	}
	cmd.Env = c.environment(p.Dir)
	return cmd
}

// environment has a decoy HOME, so that no job can reach the user's files through ~.
func (c *Cluster) environment(home string) []string {
	return append(os.Environ(), "AIRLOCK_HOME="+home, "HOME="+filepath.Join(c.dir, "user"), "XDG_CACHE_HOME="+filepath.Dir(runtimes.CacheDir()))
}

// Command prepares `airlock args...` as the operator.
func (c *Cluster) Command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, os.Getenv(binaryVariable), append([]string{"--config", c.SiteFile("airlock.yaml")}, args...)...)
	cmd.Env, cmd.Dir = c.environment(filepath.Join(c.dir, "operator")), c.dir
	return cmd
}

// Of returns the processes of some kinds.
func (c *Cluster) Of(kinds ...string) []*Process {
	return slices.DeleteFunc(slices.Clone(c.Processes), func(p *Process) bool { return !slices.Contains(kinds, p.Kind) })
}

func (c *Cluster) start(ctx context.Context, kinds ...string) {
	var starting errgroup.Group
	for _, p := range c.Of(kinds...) {
		starting.Go(func() error { return p.Start(ctx) })
	}
	script.Check(starting.Wait())
}

// Close ends every user's connection and every process, and removes the cluster's files.
func (c *Cluster) Close() error {
	for _, user := range c.clients {
		user.Close()
	}
	// Only a worker that stops in order removes its cgroups, and those of one killed before it.
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	var stopping errgroup.Group
	for _, p := range c.Of(Worker) {
		stopping.Go(func() error {
			p.Resume()
			if p.killed {
				if err := p.Start(ctx); err != nil {
					return err
				}
			}
			if !p.Alive() {
				return nil
			}
			return p.Stop(ctx)
		})
	}
	err := stopping.Wait()
	if c.Node != nil {
		c.Node.Close()
	}
	for _, p := range c.Processes {
		p.Kill()
		err = errors.Join(err, p.namespace.Close())
	}
	for _, d := range []*Disk{c.Volume, c.Store} {
		if d != nil {
			err = errors.Join(err, d.Close())
		}
	}
	// ClickHouse's engine may still be dying; Enter removes whatever this leaves.
	_ = removeAll(c.dir)
	return errors.Join(err, ip("link delete "+c.network.bridge()))
}
