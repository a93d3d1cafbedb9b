//go:build linux

package worker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/oklog/ulid/v2"

	"github.com/airlock/airlock/internal/bus"
	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/fleet"
	"github.com/airlock/airlock/internal/lockfile"
	"github.com/airlock/airlock/internal/node"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/routine"
	"github.com/airlock/airlock/internal/runtimes"
	"github.com/airlock/airlock/internal/work"
	"github.com/airlock/airlock/worker/internal/changeset"
	"github.com/airlock/airlock/worker/internal/egress"
	"github.com/airlock/airlock/worker/internal/images"
	"github.com/airlock/airlock/worker/internal/promote"
	"github.com/airlock/airlock/worker/internal/sandbox"
)

type worker struct {
	*node.Link
	group *routine.Group

	id          string
	home        string   // what ~ stands for
	data        string   // the pool's directory
	hidden      []string // Airlock's own state, which no job may see
	programs    []string // what Airlock runs on the host, which is protected under every policy
	lanes       []string
	laneProblem string
	unenforced  map[string]string // by lane
	sandboxes   *sandbox.Manager
	images      *images.Store
	store       *changeset.Store
	promoter    *promote.Promoter
	ca          *egress.CA
	javaCovers  map[string]string // for sandbox.Spec.Covers

	days sync.Map // *day by agent

	// attending counts the goroutines that take runs through their steps, which may outlast their tasks.
	attending sync.WaitGroup
	forwards  sync.Map // *forwarded by id

	mu       sync.Mutex
	runs     map[string]*run // by name
	draining bool
}

// Start runs a worker until stop is called. Stopping waits for the jobs in
// progress, up to the configured drain time, and hands back the rest.
func Start(ctx context.Context, link *node.Link) (stop func(), err error) {
	w := &worker{Link: link, group: routine.NewGroup(ctx), id: newID(), ca: egress.NewCA(), runs: map[string]*run{}}
	for _, step := range []func(context.Context) error{w.openData, w.openSandboxes, w.serve} {
		if err := step(ctx); err != nil {
			w.group.Stop()
			return nil, fmt.Errorf("start the worker: %w", err)
		}
	}
	return w.group.Stop, nil
}

func newID() string {
	host, _ := os.Hostname() // only there to help people
	host, _, _ = strings.Cut(host, ".")
	return host + "-" + strings.ToLower(ulid.Make().String()[18:])
}

func (w *worker) openData(context.Context) (err error) {
	cfg := w.Config
	if !protocol.ValidName(cfg.Worker.Pool) {
		return fmt.Errorf("worker.pool is %q; use %s", cfg.Worker.Pool, protocol.NameRule)
	}
	if w.home, err = os.UserHomeDir(); err != nil {
		return fmt.Errorf("find the home directory, which ~ in a policy stands for: %w", err)
	}
	if w.store, err = changeset.Open(filepath.Join(cfg.Worker.DataDir, "changes")); err != nil {
		return err
	}
	w.store.Disposable = w.disposableFor
	if w.data, err = filepath.EvalSymlinks(cfg.Worker.DataDir); err != nil {
		return err
	}
	if err := os.MkdirAll(w.logDir(), 0o700); err != nil {
		return err
	}
	own := []string{cfg.Home, w.data, cfg.Worker.RunDir, cfg.File, cfg.NATS.KeyFile, cfg.Listen.KeyFile, runtimes.CacheDir(), filepath.Join(w.home, ".local/state/airlock")}
	self, _ := os.Executable() // an empty path is passed over
	use := cfg.Runtimes
	helpers, _ := filepath.Glob(filepath.Join(filepath.Dir(use.Runsc), "gvisor-bin", "*"))
	libraries, _ := filepath.Glob(filepath.Join(filepath.Dir(self), "runtimes", "*", "lib", "*"))
	helpers = append(helpers, libraries...)
	w.hidden, w.programs = existing(own...), existing(append(helpers, self, use.Guest, use.Runsc, use.Bwrap, use.ONNX, use.Redis, use.ClickHouse)...)
	if w.promoter, err = promote.New(w.store); err != nil {
		return err
	}
	w.promoter.Budget = cfg.Retention.UndoBytes
	return w.promoter.Recover()
}

// existing returns those paths that exist, free of links.
func existing(paths ...string) (found []string) {
	for _, path := range paths {
		if resolved, err := filepath.EvalSymlinks(path); err == nil && path != "" {
			found = append(found, resolved)
		}
	}
	return found
}

func (w *worker) logDir() string               { return filepath.Join(w.data, "logs") }
func (w *worker) agentDir(agent string) string { return filepath.Join(w.data, "agents", agent) }

func sandboxConfig(cfg *config.Config, dir string) sandbox.Config {
	return sandbox.Config{Runsc: cfg.Runtimes.Runsc, Bwrap: cfg.Runtimes.Bwrap, Guest: cfg.Runtimes.Guest, Dir: dir, MemoryBudget: cfg.Worker.MemoryBudget}
}

func (w *worker) openSandboxes(ctx context.Context) error {
	// The first directory that no live worker of this machine has holds what a killed one left behind.
	dir, lock, err := lockfile.FirstFree(w.Config.Worker.RunDir)
	if err != nil {
		return err
	}
	w.group.OnStop(func() { _ = lock.Close() })
	if w.images, err = images.Open(filepath.Join(dir, "images")); err != nil {
		return err
	}
	cfg := sandboxConfig(w.Config, dir)
	cfg.Log = w.Log
	w.unenforced = map[string]string{}
	for _, lane := range sandbox.Probe(ctx, cfg) {
		if lane.Err == nil {
			w.lanes = append(w.lanes, string(lane.Lane))
			w.unenforced[string(lane.Lane)] = strings.ToValidUTF8(strings.Join(lane.Unenforced, "; "), "?")
			continue
		}
		w.laneProblem = strings.ToValidUTF8(lane.Err.Error(), "?")
		w.Log.Error("a lane does not work here; see 'airlock doctor'", "lane", lane.Lane, "error", lane.Err)
	}
	if len(w.lanes) == 0 {
		return fmt.Errorf("this system cannot run the sandboxes (%s); see 'airlock doctor'", w.laneProblem)
	}
	if w.sandboxes, err = sandbox.NewManager(cfg); err != nil {
		return err
	}
	w.group.OnStop(func() {
		if err := w.sandboxes.Close(); err != nil {
			w.Log.Error("could not remove every sandbox", "error", err)
		}
	})
	w.javaCovers, err = w.trustInJava(dir)
	return err
}

func (w *worker) serve(context.Context) error {
	cfg := w.Config.Worker
	if err := errors.Join(
		bus.Serve(w.group, w.Conn, work.Reads(cfg.Pool), "workers", w.Log, bus.Answer(work.MonitorInbox, w.read)),
		bus.Serve(w.group, w.Conn, work.Forwards(w.id), "", w.Log, bus.Answer(work.MonitorInbox, w.forward)),
		bus.Serve(w.group, w.Conn, work.FileVerbs(w.id), "", w.Log, bus.Answer(work.MonitorInbox, w.files)),
		bus.Subscribe(w.group, w.Conn, work.Stop, "", w.onStop),
		bus.Subscribe(w.group, w.Conn, work.ImagesChanged, "", w.onImagesChanged),
	); err != nil {
		return err
	}
	goodbye, err := fleet.Announce(w.Conn, w.describe)
	if err != nil {
		return err
	}
	w.group.OnStop(goodbye)
	promotions, err := w.Queue.ServePromotions(cfg.Pool, w.Log, w.promote)
	if err != nil {
		return err
	}
	w.group.OnStop(func() { <-promotions.Stop() })
	runs, err := w.Queue.ServeRuns(w.id, cfg.Pool, w.lanes, cfg.Capacity, w.Log, w.handle)
	if err != nil {
		return err
	}
	w.group.OnStop(func() { w.drain(runs.Stop()) })
	w.group.Go(w.collectGarbage)
	w.Log.Info("the worker is ready", "worker", w.id, "pool", cfg.Pool, "lanes", w.lanes, "capacity", cfg.Capacity)
	return nil
}

func (w *worker) describe() *work.Node {
	sandboxes := w.sandboxes.Size()
	w.mu.Lock()
	defer w.mu.Unlock()
	return &work.Node{
		Id: w.id, Pool: w.Config.Worker.Pool, Lanes: w.lanes, LaneProblem: w.laneProblem, Capacity: int32(w.Config.Worker.Capacity),
		Running: slices.Collect(maps.Keys(w.runs)), Draining: w.draining, Sandboxes: int32(sandboxes), Unenforced: w.unenforced,
		Architecture: runtime.GOARCH,
	}
}

func (w *worker) drain(tasksDone <-chan struct{}) {
	w.mu.Lock()
	w.draining = true
	for _, r := range w.runs {
		if l := r.live; r.endless() {
			go func() {
				if l.interactive() { // what was typed cannot be run again
					l.save()
				}
				r.abort(errStopping)
			}()
		}
	}
	w.mu.Unlock()
	overdue := time.AfterFunc(w.Config.Worker.Drain, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		for _, r := range w.runs {
			r.abort(errStopping)
		}
	})
	defer overdue.Stop()
	<-tasksDone
	w.attending.Wait()
}

// warn logs an error that work can go on after. It does nothing on nil.
func (w *worker) warn(err error, message string, attributes ...any) {
	if err != nil {
		w.Log.Warn(message, append(attributes, "error", err)...)
	}
}

// Probe runs a job in each lane, and reports what each cannot enforce on this host, or why it does
// not work at all. It works on the file system that jobs will use, and leaves nothing there.
func Probe(ctx context.Context, cfg *config.Config, report func(lane, unenforced string, err error)) {
	dir := cfg.Worker.RunDir
	for _, err := os.Stat(dir); os.IsNotExist(err); _, err = os.Stat(dir) {
		dir = filepath.Dir(dir)
	}
	for _, lane := range sandbox.Probe(ctx, sandboxConfig(cfg, dir)) {
		report(string(lane.Lane), strings.Join(lane.Unenforced, "; "), lane.Err)
	}
}
