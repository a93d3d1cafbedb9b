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

// purse is what one agent's runs on this worker have spent, so that those that
// run side by side share what is left of its day. Its lock guards their meters too.
type purse struct {
	mu sync.Mutex
	// total only grows. Of it, unreported is not in the registry yet.
	total, unreported float64
}

// meter prices a run as it goes. Memory is charged by its peak so far.
type meter struct {
	*purse
	prices config.Prices
	// limit bounds the run's own spend, and ceiling the purse's total.
	limit, ceiling float64

	ticked  time.Time
	cpu     time.Duration
	bytes   int64
	spent   float64
	refused bool
}

func (r *run) newMeter() (*meter, error) {
	limits := r.rules.Limits
	m := &meter{purse: &purse{}, prices: r.Config.Prices, limit: math.Inf(1), ceiling: math.Inf(1), ticked: time.Now()}
	if limits.Spend > 0 {
		m.limit = limits.Spend
	}
	if limits.DailySpend == 0 {
		return m, nil
	}
	shared, _ := r.purses.LoadOrStore(r.agent, m.purse)
	m.purse = shared.(*purse)
	m.mu.Lock()
	reported := m.total - m.unreported // before the registry is read, so that no spend is missed
	m.mu.Unlock()
	account, err := r.account()
	if err != nil {
		return nil, err
	}
	if refusal := account.OverBudget(limits.DailySpend, time.Now()); refusal != nil {
		return nil, refusal
	}
	m.ceiling = reported + limits.DailySpend - account.SpentOn(time.Now())
	return m, nil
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

// reported says that the registry has the run's spend now.
func (m *meter) reported() {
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
	if m.advance(used); m.refused || !m.affords(0) {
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
	return &pb.Usage{CpuSeconds: record.Milliseconds(final.CPU) / 1000, PeakMemoryBytes: final.PeakMemory, EgressBytes: m.bytes, Spend: m.spent}
}

// countSpend adds a run that no monitor will see to its agent's day.
func (r *run) countSpend() {
	spend := r.job.Result.GetUsage().GetSpend()
	if spend == 0 {
		return
	}
	if _, err := r.Registry.Count(r.group.Context, r.agent, r.name, spend, false); err != nil {
		r.Log.Warn("could not count a run's spend", "job", r.job.ID(), "spend", spend, "error", err)
	}
}
