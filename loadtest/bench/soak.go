//go:build linux

package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/airlock/airlock/internal/routine"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// soakMix has both lanes, held and applied changes, a session, and sandboxes that serve one job.
func (b *bench) soakMix() (mix []subject) {
	fresh := func(more string) agent { return b.newAgent(b.newWorkspace(1), false, more).probed() }
	completed := func(r *pb.Result) bool { return r.Status == pb.StatusCompleted }
	applied := fresh("approvals: {medium: auto}").runs("applied", &pb.Request{Session: "s", Command: "echo b >> a.txt; echo 1 > /tmp/x"}, completed)
	for _, s := range slices.Concat(b.crowd(3, agent.ls), b.crowd(1, agent.rm), []subject{applied, fresh("  reuse: false").ls()}) {
		mix = append(mix, subject{name: s.name, do: func() (*pb.Result, error) {
			r, err := s.do()
			if err == nil {
				err = s.tidy(r)
			}
			return r, err
		}})
	}
	return mix
}

// soakTest keeps a mixed load going, and looks at the stack at rest twenty times.
func (b *bench) soakTest() {
	const looks, rate = 20, 10
	mix, pid, jobs := b.soakMix(), b.pid(), 0
	var seen []footprint
	fmt.Println("minute    jobs  airlock MB  stack MB  processes  descriptors  mounts  cgroups")
	for began := time.Now(); len(seen) < looks; {
		s := openLoop(b.ctx, rate, b.soak/looks, mix...)
		check(s.err)
		jobs += len(s.times)
		routine.Sleep(b.ctx, time.Second)
		check(b.ctx.Err())
		f := measure(pid)
		seen = append(seen, f)
		fmt.Printf("%6.1f %7d %11.0f %9.0f %10d %12d %7d %8d\n", time.Since(began).Minutes(), jobs, f.own, f.memory, f.processes, f.descriptors, f.mounts, f.cgroups)
	}
	// By the seventh sample the unused sandboxes have been retired. Their number varies with the load, hence the margin.
	grew := func(what string, of func(footprint) float64) {
		median := func(part []footprint) float64 {
			var values []float64
			for _, f := range part {
				values = append(values, of(f))
			}
			return percentile(values, 50)
		}
		b.report.atMost("Soak, "+what+": looks 16 to 20 over 7 to 11", median(seen[15:])/max(median(seen[6:11]), 1), 1.1, "×")
	}
	grew("the airlock process", func(f footprint) float64 { return f.own })
	grew("the stack's memory", func(f footprint) float64 { return f.memory })
	grew("descriptors", func(f footprint) float64 { return float64(f.descriptors) })
	grew("mounts", func(f footprint) float64 { return float64(f.mounts) })
	grew("cgroups", func(f footprint) float64 { return float64(f.cgroups) })
}
