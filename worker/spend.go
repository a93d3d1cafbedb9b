//go:build linux

package worker

import (
	"errors"
	"math"
	"sync"
	"time"

	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/record"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/sandbox"
)

const (
	limitSpend = "spend"
	gib        = 1 << 30
)

var errSpent = errors.New("the job has reached its spend limit")

// meter prices a run as it goes. Memory is charged by its peak so far.
type meter struct {
	prices config.Prices
	limit  float64

	mu         sync.Mutex
	ticked     time.Time
	used       sandbox.Usage
	gibSeconds float64
	bytes      int64
	calls      float64
	refused    bool
}

// newMeter limits a run to its own allowance, or to what is left of its agent's day.
func (r *run) newMeter() (*meter, error) {
	limits := r.rules.Limits
	m := &meter{prices: r.Config.Prices, limit: math.Inf(1), ticked: time.Now()}
	if limits.Spend > 0 {
		m.limit = limits.Spend
	}
	if limits.DailySpend > 0 {
		account, err := r.Registry.Account(r.ctx, r.agent)
		if err != nil {
			return nil, err
		}
		if refusal := account.OverBudget(limits.DailySpend, time.Now()); refusal != nil {
			return nil, refusal
		}
		m.limit = min(m.limit, limits.DailySpend-account.SpentOn(time.Now()))
	}
	return m, nil
}

func (m *meter) spend() float64 {
	return m.used.CPU.Seconds()*m.prices.CPUSecond + m.gibSeconds*m.prices.GiBSecond + float64(m.bytes)/gib*m.prices.EgressGiB + m.calls
}

// over allows for rounding, so that ten calls at 0.1 fit a limit of 1.
func (m *meter) over(spend float64) bool { return spend > m.limit*(1+1e-9) }

func (m *meter) advance(used sandbox.Usage) {
	now := time.Now()
	m.used = used
	m.gibSeconds += float64(used.PeakMemory) / gib * now.Sub(m.ticked).Seconds()
	m.ticked = now
}

func (m *meter) tick(used sandbox.Usage) (limit string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.advance(used); m.refused || m.over(m.spend()) {
		return limitSpend
	}
	return ""
}

// charge lets egress through only if the run can pay for it.
func (m *meter) charge(bytes int64, price float64) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.over(m.spend() + price + float64(bytes)/gib*m.prices.EgressGiB) {
		m.refused = true
		return errSpent
	}
	m.bytes += bytes
	m.calls += price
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
	return &pb.Usage{CpuSeconds: record.Milliseconds(final.CPU) / 1000, PeakMemoryBytes: final.PeakMemory, EgressBytes: m.bytes, Spend: m.spend()}
}
