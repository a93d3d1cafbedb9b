package sandbox

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	airlockv1 "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/cgroup"
)

const (
	// maxJobs retires a sandbox, so that nothing in it grows for ever.
	maxJobs = 1000
)

// Pool keeps sandboxes ready. It is safe for concurrent use.
type Pool struct {
	config  Config
	dir     string
	lock    *os.File
	cgroups *cgroup.Host
	etc     etcCache
	mounts  mountTable
	owners  owners
	booting chan struct{}      // bounds the sandboxes that start at once
	starts  map[string]*starts // by lane
	shares  sync.Map           // *starts by lane and agent

	ctx  context.Context // ends with Close
	stop context.CancelFunc
	work sync.WaitGroup // counts each sandbox until it is destroyed, and the janitor

	mu   sync.Mutex
	idle []*box // the longest idle first
	size int
	errs []error // of destroying sandboxes during Close
}

// NewPool takes Config.Dir over. It starts no sandbox.
func NewPool(config Config) (*Pool, error) {
	if config.Dir == "" || config.Guest == "" {
		return nil, errors.New("a sandbox pool needs a directory and the guest program")
	}
	config.MemoryBudget = cmp.Or(config.MemoryBudget, 1<<30)
	config.IdleTimeout = cmp.Or(config.IdleTimeout, 5*time.Minute)
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	for _, name := range []*string{&config.Dir, &config.Guest, &config.Runsc, &config.Bwrap} {
		if abs, err := filepath.Abs(*name); err == nil && *name != "" {
			*name = abs
		}
	}
	if err := os.MkdirAll(config.Dir, 0o700); err != nil {
		return nil, fmt.Errorf("make the sandboxes' directory: %w", err)
	}
	config.Dir = resolveAll(config.Dir)
	lock, err := os.Open(config.Dir)
	if err != nil {
		return nil, fmt.Errorf("open the sandboxes' directory: %w", err)
	}
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return nil, errors.Join(fmt.Errorf("another worker uses %s; give each its own directory: %w", config.Dir, err), lock.Close())
	}
	p := &Pool{
		config: config, dir: filepath.Join(config.Dir, "live"), lock: lock,
		cgroups: cgroup.Open(fmt.Sprintf("%.6x", sha256.Sum256([]byte(config.Dir)))),
		booting: make(chan struct{}, 2*runtime.NumCPU()),
		starts: map[string]*starts{
			airlockv1.LaneNamespace: newStarts(2*runtime.NumCPU(), 20*time.Millisecond),
			airlockv1.LaneGVisor:    newStarts(runtime.NumCPU(), 80*time.Millisecond),
		},
	}
	p.etc = etcCache{dir: p.dir, made: map[etcKey]string{}}
	if err := p.sweep(); err != nil {
		return nil, errors.Join(fmt.Errorf("remove an earlier worker's sandboxes: %w", err), lock.Close())
	}
	p.ctx, p.stop = context.WithCancel(context.Background())
	p.work.Go(p.retireIdle)
	return p, nil
}

// sweep needs no list of processes: outside a cgroup, a sandbox ends when its worker's sockets close.
func (p *Pool) sweep() error {
	if _, err := p.cgroups.Sweep(); err != nil {
		return err
	}
	left, _ := os.ReadDir(p.dir)
	for _, entry := range left {
		removeControlSocket(entry.Name())
	}
	if err := removeTree(p.dir); err != nil {
		return err
	}
	return os.Mkdir(p.dir, 0o700)
}

// Close cancels the running jobs and removes every sandbox. It may be called again.
func (p *Pool) Close() error {
	p.mu.Lock()
	first := p.ctx.Err() == nil
	p.stop()
	p.evict(func(*box) bool { return true })
	p.mu.Unlock()
	p.work.Wait()
	if !first {
		return nil
	}
	return errors.Join(errors.Join(p.errs...), removeTree(p.dir), p.lock.Close())
}

// Size counts the sandboxes, idle or not.
func (p *Pool) Size() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.size
}

// Expect starts a sandbox in the background for a job, with these Job.Layers and
// Job.Private, that may never come. It does nothing if one is idle, or if that would
// push another out. If it fails to start, the next job tries again and reports the reason.
func (p *Pool) Expect(spec Spec, layers, private map[string]string) {
	if spec.check() != nil {
		return
	}
	w := newWish(spec, layers, private)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() == nil {
		p.work.Go(func() { p.warm(w, true) })
	}
}

func (p *Pool) warm(w *wish, guess bool) {
	plan, err := p.plan(w)
	if err != nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	fits := !guess || p.idleMemory()+overhead(plan.lane) <= p.config.MemoryBudget
	if p.ctx.Err() == nil && fits && !slices.ContainsFunc(p.idle, func(b *box) bool { return b.serves(w, plan) }) {
		p.park(p.newBox(w, plan))
	}
}

// idleMemory needs p.mu.
func (p *Pool) idleMemory() (total int64) {
	for _, b := range p.idle {
		total += overhead(b.lane)
	}
	return total
}

func (p *Pool) plan(w *wish) (*plan, error) {
	etc, err := p.etc.get(w.spec.Home)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	if dir := w.spec.StateDir; dir != "" {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return nil, fmt.Errorf("%w: make the agent's state directory: %w", ErrUnavailable, err)
		}
	}
	plan, err := makePlan(host{p.config.Dir, etc, p.mounts.get()}, &w.spec, w.layers, w.private)
	if err == nil && os.Geteuid() == 0 && slices.ContainsFunc(plan.writable, p.owners.foreign) {
		plan.layout.FileRights = true
	}
	return plan, err
}

func (b *box) serves(w *wish, plan *plan) bool {
	return b.key == w.key && b.lane == plan.lane && slices.Equal(b.sources, plan.sources)
}

// newBox returns a sandbox that is busy until it has started. p.mu must be held, and the pool open.
func (p *Pool) newBox(w *wish, plan *plan) *box {
	id := strings.ToLower(rand.Text()[:10])
	b := &box{
		pool: p, spec: &w.spec, key: w.key, lane: plan.lane, id: id, dir: filepath.Join(p.dir, id),
		sources: plan.sources, busy: make(chan struct{}, 1), wanted: func() {},
	}
	b.pace.spins = b.gvisor() && p.starts[b.lane].calm()
	b.busy <- struct{}{}
	p.size++
	p.work.Add(1)
	go func() {
		defer func() { <-b.busy }()
		p.booting <- struct{}{}
		if b.bootErr = p.ctx.Err(); b.bootErr == nil {
			b.bootErr = b.boot(p.ctx)
		}
		if <-p.booting; b.bootErr != nil {
			return
		}
		if err := b.prepare(p.ctx, plan, false); err != nil {
			b.bootErr = b.explain(err)
		}
	}()
	return b
}

// take returns a sandbox for one job, which may still be busy, and says whether it is new.
func (p *Pool) take(w *wish, plan *plan, fresh bool) (b *box, isNew bool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() != nil {
		return nil, false, ErrClosed
	}
	p.evict(func(b *box) bool { return b.key == w.key && !b.serves(w, plan) })
	// Of those that are ready take the latest, so that spare ones grow idle and go.
	best := -1
	for i, b := range p.idle {
		if b.key == w.key && (best < 0 || len(b.busy) == 0) {
			best = i
		}
	}
	if best < 0 || fresh {
		return p.newBox(w, plan), true, nil
	}
	b = p.idle[best]
	b.wanted()
	p.idle = slices.Delete(p.idle, best, best+1)
	return b, false, nil
}

// release takes back a sandbox that the caller holds busy, and gets one ready for the next job like w.
func (p *Pool) release(b *box, w *wish, reusable bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	open := p.ctx.Err() == nil
	if !open || !reusable || !w.spec.Reuse || b.jobs >= maxJobs || b.pace.outdated() {
		if open {
			p.work.Go(func() { p.warm(w, false) })
		}
		<-b.busy
		p.retire(b)
		return
	}
	unwanted, wanted := context.WithCancel(p.ctx)
	b.wanted, b.used = wanted, true
	p.park(b)
	go func() {
		defer func() { <-b.busy }()
		defer wanted()
		leave := p.enter(unwanted, b)
		if leave == nil {
			return
		}
		defer leave()
		if plan, err := p.plan(w); err == nil && b.serves(w, plan) {
			_ = b.prepare(p.ctx, plan, false) // the next job finds a broken sandbox, and takes another
		}
	}()
}

// park adds an idle sandbox, and retires others beyond the budget: first those
// that no job has used, and of each kind the longest idle. p.mu must be held.
func (p *Pool) park(b *box) {
	b.idleSince = time.Now()
	p.idle = append(p.idle, b)
	excess := p.idleMemory() - p.config.MemoryBudget
	for _, used := range []bool{false, true} {
		p.evict(func(old *box) bool {
			goes := excess > 0 && old != b && old.used == used
			if goes {
				excess -= overhead(old.lane)
			}
			return goes
		})
	}
}

// evict retires the idle sandboxes that match. p.mu must be held.
func (p *Pool) evict(match func(*box) bool) {
	p.idle = slices.DeleteFunc(p.idle, func(b *box) bool {
		gone := match(b)
		if gone {
			b.wanted()
			p.retire(b)
		}
		return gone
	})
}

// retire destroys a sandbox in the background, once it is not busy.
func (p *Pool) retire(b *box) {
	go func() {
		defer p.work.Done()
		b.busy <- struct{}{}
		err := b.destroy()
		p.mu.Lock()
		defer p.mu.Unlock()
		p.size--
		if err != nil && p.ctx.Err() != nil {
			p.errs = append(p.errs, err)
		} else if err != nil {
			p.config.Log.Error("a sandbox could not be removed", "sandbox", b.id, "error", err)
		}
	}()
}

func (p *Pool) retireIdle() {
	ticker := time.NewTicker(p.config.IdleTimeout / 4)
	defer ticker.Stop()
	for {
		select {
		case <-p.ctx.Done():
			return
		case <-ticker.C:
			p.shares.Clear() // at worst an agent gets one start too many
			p.mu.Lock()
			p.evict(func(b *box) bool { return time.Since(b.idleSince) > p.config.IdleTimeout })
			p.mu.Unlock()
		}
	}
}
