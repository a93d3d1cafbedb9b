//go:build linux

package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/routine"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// subject is something to time: Airlock, or a peer.
type subject struct {
	name string
	// do runs the command once and checks what came of it. Peers have no result.
	do func() (*pb.Result, error)
	// tidy, if set, follows each command of a run with pauses, outside its time.
	tidy func(*pb.Result) error
}

// series is the times of one subject, in milliseconds.
type series struct {
	name string

	mu      sync.Mutex
	times   []float64
	timings []*pb.Timings
	err     error
}

// take times one command from the moment at which it was due.
func (s *series) take(due time.Time, of subject) *pb.Result {
	r, err := of.do()
	elapsed := protocol.Milliseconds(time.Since(due))
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil && s.err == nil {
		s.err = fmt.Errorf("%s: %w", of.name, err)
	}
	s.times = append(s.times, elapsed)
	if r.GetTimings() != nil {
		s.timings = append(s.timings, r.Timings)
	}
	return r
}

// percentile uses the nearest rank.
func percentile(values []float64, p float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(values))
	return sorted[max(int(math.Ceil(p/100*float64(len(sorted))))-1, 0)]
}

func (s *series) median() float64 { return percentile(s.times, 50) }
func (s *series) p99() float64    { return percentile(s.times, 99) }

func printPercentiles(name string, times []float64) {
	fmt.Printf("%-40s n=%-6d p50 %8.2f  p90 %8.2f  p99 %8.2f ms\n", name, len(times), percentile(times, 50), percentile(times, 90), percentile(times, 99))
}

// print shows the series, and each stage from the jobs' own timings.
func (s *series) print() *series {
	check(s.err)
	printPercentiles(s.name, s.times)
	if cold := slices.DeleteFunc(slices.Clone(s.timings), func(t *pb.Timings) bool { return !t.Cold }); len(cold) > 0 {
		fmt.Printf("    %d waited for a new sandbox\n", len(cold))
	}
	for _, stage := range []struct {
		name string
		of   func(*pb.Timings) float64
	}{
		{"intake", (*pb.Timings).GetIntakeMs}, {"classifier", (*pb.Timings).GetClassifyMs}, {"queue", (*pb.Timings).GetQueueMs},
		{"sandbox", (*pb.Timings).GetSandboxMs}, {"  the command itself", (*pb.Timings).GetCommandMs}, {"monitor", (*pb.Timings).GetMonitorMs},
	} {
		var times []float64
		for _, t := range s.timings {
			times = append(times, stage.of(t))
		}
		if len(times) > 0 {
			printPercentiles("    "+stage.name, times)
		}
	}
	return s
}

// withPauses runs each subject with a pause before every command. They take turns
// in blocks, so that all meet the same machine. The first commands warm up and are not counted.
func withPauses(ctx context.Context, warmUp, rounds int, pause time.Duration, subjects ...subject) []*series {
	run := func(s *series, of subject, times int) {
		for range times {
			routine.Sleep(ctx, pause)
			r := s.take(time.Now(), of)
			check(cmp.Or(s.err, ctx.Err()))
			if of.tidy != nil {
				check(of.tidy(r))
			}
		}
	}
	var all []*series
	for _, of := range subjects {
		run(&series{}, of, warmUp)
		all = append(all, &series{name: of.name})
	}
	for done, block := 0, max(rounds/10, 1); done < rounds; done += block {
		for i, of := range subjects {
			run(all[i], of, min(block, rounds-done))
		}
	}
	for _, s := range all {
		s.print()
	}
	return all
}

// closedLoop keeps one command of each subject going, and returns how many end in a second.
func closedLoop(ctx context.Context, span time.Duration, subjects ...subject) (*series, float64) {
	s, began := &series{name: subjects[0].name}, time.Now()
	var loops sync.WaitGroup
	for _, of := range subjects {
		loops.Go(func() {
			for more := true; more; more = time.Since(began) < span && ctx.Err() == nil {
				s.take(time.Now(), of)
			}
		})
	}
	loops.Wait()
	return s, float64(len(s.times)) / time.Since(began).Seconds()
}

// openLoop starts commands at seeded random moments, whether or not earlier
// ones have ended, so that a stall counts against every command that it delays.
func openLoop(ctx context.Context, rate float64, span time.Duration, subjects ...subject) *series {
	s, began, random := &series{name: subjects[0].name}, time.Now(), rand.New(rand.NewPCG(1, 1))
	var running sync.WaitGroup
	for i, due := 0, began; due.Sub(began) < span && routine.Sleep(ctx, time.Until(due)); i++ {
		at := due
		running.Go(func() { s.take(at, subjects[i%len(subjects)]) })
		due = due.Add(time.Duration(random.ExpFloat64() / rate * float64(time.Second)))
	}
	running.Wait()
	return s
}
