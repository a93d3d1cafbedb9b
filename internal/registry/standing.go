package registry

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Standing is an agent's daily spend and the state of its circuit breaker.
type Standing struct {
	// Paused says why the agent may not run anything, or is empty.
	Paused string      `json:"paused,omitempty"`
	Trips  []time.Time `json:"trips,omitempty"`
	// Spent is the spend of Day, a date in UTC.
	Day   string  `json:"day,omitempty"`
	Spent float64 `json:"spent,omitempty"`
	// Counted are the latest runs that were counted, so that a repeated report counts once.
	Counted []string `json:"counted,omitempty"`
}

// SpentOn returns the spend of the day that holds now.
func (s Standing) SpentOn(now time.Time) float64 {
	if s.Day != now.UTC().Format(time.DateOnly) {
		return 0
	}
	return s.Spent
}

// count adds one run. The agent is paused once the given number of runs have tripped the breaker within the window.
func (s *Standing) count(run string, spend float64, tripped bool, now time.Time, trips int, window time.Duration) {
	const remembered = 64
	if slices.Contains(s.Counted, run) {
		return
	}
	s.Counted = append(s.Counted[max(len(s.Counted)-remembered, 0):], run)
	s.Spent, s.Day = s.SpentOn(now)+spend, now.UTC().Format(time.DateOnly)
	if !tripped || trips <= 0 {
		return
	}
	s.Trips = append(slices.DeleteFunc(s.Trips, func(t time.Time) bool { return now.Sub(t) > window }), now)
	if len(s.Trips) >= trips {
		s.Paused, s.Trips = fmt.Sprintf("%d of its jobs tripped harm checks within %s", len(s.Trips), window), nil
	}
}

// Count adds a run's spend to the agent's day, and a tripped check to its breaker.
func (r *Registry) Count(ctx context.Context, agent, run string, spend float64, tripped bool) (Account, error) {
	return r.administer(ctx, agent, func(a *Account) (*record.Admin, error) {
		before := a.Paused
		a.count(run, spend, tripped, time.Now(), r.cfg.Breaker.Trips, r.cfg.Breaker.Window)
		if before != "" || a.Paused == "" {
			return nil, nil
		}
		return &record.Admin{Actor: job.ByPolicy, Action: record.AgentPause, Detail: a.Paused + ", the last being " + record.JobOf(run)}, nil
	})
}

// resume empties the circuit breaker. It returns the event for that, or nil if the agent was not paused.
func (s *Standing) resume() *record.Admin {
	why := s.Paused
	s.Paused, s.Trips = "", nil
	if why == "" {
		return nil
	}
	return &record.Admin{Action: record.AgentResume, Detail: "it was paused because " + why}
}

// Resume lets a paused agent run again.
func (r *Registry) Resume(ctx context.Context, agent string) error {
	_, err := r.administer(ctx, agent, func(a *Account) (*record.Admin, error) {
		if a.Paused == "" {
			return nil, fmt.Errorf("%s is not paused", agent)
		}
		return a.resume(), nil
	})
	return err
}

// Forgive empties an agent's circuit breaker, whether or not it has paused the agent.
func (r *Registry) Forgive(ctx context.Context, agent string) error {
	_, err := r.administer(ctx, agent, func(a *Account) (*record.Admin, error) { return a.resume(), nil })
	return err
}

// PausedRefusal is what a paused agent is told.
func (a Account) PausedRefusal() *pb.Error {
	return protocol.Refusal(pb.CodeAgentPaused, "%s is paused because %s; an operator can run 'airlock user resume %[1]s'", a.Name, a.Paused)
}

// OverBudget refuses an agent that has spent its daily budget. Zero is no budget.
func (a Account) OverBudget(budget float64, now time.Time) *pb.Error {
	if budget <= 0 || a.SpentOn(now) < budget {
		return nil
	}
	tomorrow := now.UTC().Truncate(24 * time.Hour).Add(24 * time.Hour)
	return protocol.Retryable(pb.CodeBudgetExhausted, tomorrow.Sub(now), "%s has spent its daily budget of %g; it starts afresh at midnight UTC", a.Name, budget)
}
