//go:build linux

package worker

import (
	"cmp"
	"errors"
	"math"
	"sync"
	"time"

	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/protocol"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/sandbox"
)

const (
	limitSpend = "spend"
	gib        = 1 << 30
)

var errSpent = errors.New("the job has reached its spend limit")

// day is what one agent's runs on this worker have spent, so that those that run
// side by side share what is left of its daily budget. Its lock guards their meters too.
type day struct {
	mu sync.Mutex
	// total only grows. Of it, unreported is not in the registry yet.
	total, unreported float64
}

func (w *worker) dayOf(agent string) *day {
	shared, _ := w.days.LoadOrStore(agent, &day{})
	return shared.(*day)
}

func (d *day) reported() float64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.total - d.unreported
}

// allowance says where a run's agent stands.
type allowance struct {
	*day
	// start is the value of the day's total at which the agent's spend for today was zero.
	start float64
}

// meter prices a run as it goes. Memory is charged by its peak so far.
type meter struct {
	*day
	prices config.Prices
	// limit bounds the run's own spend, and ceiling the day's total.
	limit, ceiling float64

	ticked  time.Time
	cpu     time.Duration
	bytes   int64
	spent   float64
	refused bool
}

func newMeter(a allowance, limits policy.Limits, prices config.Prices) *meter {
	m := &meter{day: a.day, prices: prices, limit: cmp.Or(limits.Spend, math.Inf(1)), ceiling: math.Inf(1), ticked: time.Now()}
	if limits.DailySpend > 0 {
		m.ceiling = a.start + limits.DailySpend
	}
	return m
}

// affords allows for rounding, so that ten calls at 0.1 fit a limit of 1.
func (m *meter) affords(cost float64) bool {
	const rounding = 1 + 1e-9
	return m.spent+cost <= m.limit*rounding && m.total+cost <= m.ceiling*rounding
}

func (m *meter) pay(cost float64) {
	m.spent += cost
	m.total += cost
	m.unreported += cost
}

// settle says that the registry has the run's spend now. It does nothing on nil.
func (m *meter) settle() {
	if m == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.unreported -= m.spent
}

func (m *meter) advance(used sandbox.Usage) {
	now, cpu := time.Now(), max(used.CPU, m.cpu)
	m.pay((cpu-m.cpu).Seconds()*m.prices.CPUSecond + float64(used.PeakMemory)/gib*now.Sub(m.ticked).Seconds()*m.prices.GiBSecond)
	m.ticked, m.cpu = now, cpu
}

func (m *meter) tick(used sandbox.Usage) (limit string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.advance(used)
	if m.refused || !m.affords(0) {
		return limitSpend
	}
	return ""
}

// charge lets egress through only if the run can pay for it.
func (m *meter) charge(bytes int64, price float64) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	cost := price + float64(bytes)/gib*m.prices.EgressGiB
	if !m.affords(cost) {
		m.refused = true
		return errSpent
	}
	m.bytes += bytes
	m.pay(cost)
	return nil
}

func (m *meter) exhausted() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.refused
}

func (m *meter) usage(final sandbox.Usage) *pb.Usage {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.advance(final)
	return &pb.Usage{CpuSeconds: protocol.Milliseconds(final.CPU) / 1000, PeakMemoryBytes: final.PeakMemory, EgressBytes: m.bytes, Spend: m.spent}
}
