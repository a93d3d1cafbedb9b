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

	"github.com/airlock/airlock/internal/lane"
	"github.com/airlock/airlock/internal/routine"
	"github.com/airlock/airlock/worker/internal/cgroup"
)

const (
	// maxJobs retires a sandbox, so that nothing in it grows for ever.
	maxJobs = 1000
)

// Manager keeps sandboxes ready. It is safe for concurrent use.
type Manager struct {
	config  Config
	dir     string
	lock    *os.File
	cgroups *cgroup.Host
	etc     etcCache
	mounts  mountTable
	owners  owners
	booting chan struct{}         // bounds the sandboxes that start at once
	lent    chan struct{}         // bounds the sandboxes that have watches
	starts  map[lane.Lane]*starts // by lane
	shares  sync.Map              // *starts by lane and agent

	ctx  context.Context // ends with Close
	stop context.CancelFunc
	work sync.WaitGroup // counts each sandbox until it is destroyed, and the janitor

	mu   sync.Mutex
	idle []*sandbox // the longest idle first
	size int
	errs []error // of destroying sandboxes during Close
}

// NewManager takes Config.Dir over. It starts no sandbox.
func NewManager(config Config) (*Manager, error) {
	if config.Dir == "" || config.Guest == "" {
		return nil, errors.New("a sandbox manager needs a directory and the guest program")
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
	p := &Manager{
		config: config, dir: filepath.Join(config.Dir, "live"), lock: lock,
		cgroups: cgroup.Open(fmt.Sprintf("%.6x", sha256.Sum256([]byte(config.Dir)))),
		booting: make(chan struct{}, 2*runtime.NumCPU()),
		lent:    make(chan struct{}, maxBorrowers),
		starts: map[lane.Lane]*starts{
			lane.Namespace: newStarts(2*runtime.NumCPU(), 20*time.Millisecond),
			lane.GVisor:    newStarts(runtime.NumCPU(), 80*time.Millisecond),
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
func (m *Manager) sweep() error {
	if _, err := m.cgroups.Sweep(); err != nil {
		return err
	}
	left, _ := os.ReadDir(m.dir)
	for _, entry := range left {
		removeControlSocket(entry.Name())
	}
	if err := removeTree(m.dir); err != nil {
		return err
	}
	return os.Mkdir(m.dir, 0o700)
}

// Close cancels the running jobs and removes every sandbox. It may be called again.
func (m *Manager) Close() error {
	m.mu.Lock()
	first := m.ctx.Err() == nil
	m.stop()
	m.evict(func(*sandbox) bool { return true })
	m.mu.Unlock()
	m.work.Wait()
	if !first {
		return nil
	}
	return errors.Join(errors.Join(m.errs...), removeTree(m.dir), m.lock.Close())
}

// Size counts the sandboxes, idle or not.
func (m *Manager) Size() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.size
}

// Expect starts a sandbox in the background for a job, with these Job.Deltas and
// Job.Private, that may never come. It does nothing if one is idle, or if that would
// push another out. If it fails to start, the next job tries again and reports the reason.
func (m *Manager) Expect(spec Spec, deltas, private map[string]string) {
	if spec.check() != nil {
		return
	}
	w := newSetup(spec, deltas, private)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.ctx.Err() == nil {
		m.work.Go(func() { m.warm(w, true) })
	}
}

func (m *Manager) warm(w *setup, guess bool) {
	plan, err := m.plan(w)
	if err != nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	fits := !guess || m.idleMemory()+overhead(plan.lane) <= m.config.MemoryBudget
	if m.ctx.Err() == nil && fits && !slices.ContainsFunc(m.idle, func(b *sandbox) bool { return b.serves(w, plan) }) {
		m.park(m.newSandbox(w, plan))
	}
}

// idleMemory needs m.mu.
func (m *Manager) idleMemory() (total int64) {
	for _, b := range m.idle {
		total += overhead(b.lane)
	}
	return total
}

func (m *Manager) plan(w *setup) (*plan, error) {
	etc, err := m.etc.get(&w.spec)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	if dir := w.spec.StateDir; dir != "" {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return nil, fmt.Errorf("%w: make the agent's state directory: %w", ErrUnavailable, err)
		}
	}
	return makePlan(host{m.config.Dir, etc, m.mounts.get(), m.owners.foreign}, &w.spec, w.deltas, w.private)
}

func (b *sandbox) serves(w *setup, plan *plan) bool {
	return b.key == w.key && b.lane == plan.lane && slices.Equal(b.sources, plan.sources)
}

// newSandbox returns a sandbox that is busy until it has started. m.mu must be held, and the manager open.
func (m *Manager) newSandbox(w *setup, plan *plan) *sandbox {
	id := strings.ToLower(rand.Text()[:10])
	b := &sandbox{
		manager: m, spec: &w.spec, key: w.key, lane: plan.lane, id: id, dir: filepath.Join(m.dir, id),
		sources: plan.sources, busy: make(chan struct{}, 1), wanted: func() {},
	}
	b.spin.spins = b.gvisor() && m.starts[b.lane].calm(2*time.Second)
	b.busy <- struct{}{}
	m.size++
	m.work.Add(1)
	go func() {
		defer func() { <-b.busy }()
		m.booting <- struct{}{}
		if b.bootErr = m.ctx.Err(); b.bootErr == nil {
			b.bootErr = b.boot(m.ctx)
		}
		<-m.booting
		if b.bootErr != nil {
			return
		}
		if err := b.prepare(m.ctx, plan, false); err != nil {
			b.bootErr = b.explain(err)
		}
	}()
	return b
}

// take returns a sandbox for one job, which may still be busy, and says whether it is new.
func (m *Manager) take(w *setup, plan *plan, fresh bool) (b *sandbox, isNew bool, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.ctx.Err() != nil {
		return nil, false, ErrClosed
	}
	m.evict(func(b *sandbox) bool { return b.key == w.key && !b.serves(w, plan) })
	// Take the ready sandbox that was used last, so that spare ones stay idle and are retired.
	best := -1
	for i, b := range m.idle {
		if b.key == w.key && (best < 0 || len(b.busy) == 0) {
			best = i
		}
	}
	if best < 0 || fresh {
		return m.newSandbox(w, plan), true, nil
	}
	b = m.idle[best]
	b.wanted()
	m.idle = slices.Delete(m.idle, best, best+1)
	return b, false, nil
}

// release takes back a sandbox that the caller holds busy, and gets one ready for the next job like w.
func (m *Manager) release(b *sandbox, w *setup, reusable bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	open := m.ctx.Err() == nil
	if !open || !reusable || !w.spec.Reuse || b.jobs >= maxJobs || b.spin.outdated() {
		if open {
			m.work.Go(func() { m.warm(w, false) })
		}
		<-b.busy
		m.retire(b)
		return
	}
	unwanted, wanted := context.WithCancel(m.ctx)
	b.wanted, b.used = wanted, true
	m.park(b)
	go func() {
		defer func() { <-b.busy }()
		defer wanted()
		leave := m.enter(unwanted, b)
		if leave == nil {
			return
		}
		defer leave()
		if plan, err := m.plan(w); err == nil && b.serves(w, plan) {
			// A parked shell saves waiting but not work, and a plain command needs none.
			_ = b.prepare(m.ctx, plan, !m.starts[b.lane].calm(200*time.Millisecond)) // the next job finds a broken sandbox, and takes another
		}
	}()
}

// park adds an idle sandbox, and retires others beyond the budget: first those
// that no job has used, and of each kind the longest idle. m.mu must be held.
func (m *Manager) park(b *sandbox) {
	b.idleSince = time.Now()
	m.idle = append(m.idle, b)
	excess := m.idleMemory() - m.config.MemoryBudget
	for _, used := range []bool{false, true} {
		m.evict(func(old *sandbox) bool {
			goes := excess > 0 && old != b && old.used == used
			if goes {
				excess -= overhead(old.lane)
			}
			return goes
		})
	}
}

// evict retires the idle sandboxes that match. m.mu must be held.
func (m *Manager) evict(match func(*sandbox) bool) {
	m.idle = slices.DeleteFunc(m.idle, func(b *sandbox) bool {
		gone := match(b)
		if gone {
			b.wanted()
			m.retire(b)
		}
		return gone
	})
}

// retire destroys a sandbox in the background, once it is not busy.
func (m *Manager) retire(b *sandbox) {
	go func() {
		defer m.work.Done()
		b.busy <- struct{}{}
		err := b.destroy()
		m.mu.Lock()
		defer m.mu.Unlock()
		m.size--
		if err != nil && m.ctx.Err() != nil {
			m.errs = append(m.errs, err)
		} else if err != nil {
			m.config.Log.Error("a sandbox could not be removed", "sandbox", b.id, "error", err)
		}
	}()
}

func (m *Manager) retireIdle() {
	for routine.Sleep(m.ctx, m.config.IdleTimeout/4) {
		m.shares.Clear() // at worst an agent gets one start too many
		m.mu.Lock()
		m.evict(func(b *sandbox) bool { return time.Since(b.idleSince) > m.config.IdleTimeout })
		m.mu.Unlock()
	}
}
