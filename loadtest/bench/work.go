//go:build linux

package main

import (
	"fmt"
	"math"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	presets "github.com/airlock/airlock/internal/policy"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// realWork times each kind of work in a session under the coding preset, relative to bash or runsc alone.
func (b *bench) realWork(size int) {
	defer b.releaseRunsc()
	var overFloor, overBare, trusted []float64
	for _, k := range kinds {
		if !must(regexp.MatchString(b.kinds, k.name)) {
			continue
		}
		dir, rounds := must(os.MkdirTemp(b.Dir, "work-")), 5
		k.furnish(b, dir, size)
		if size > 1 {
			rounds, k.name = 2, fmt.Sprint(k.name, ", × ", size)
		}
		subjects := []subject{b.bash(k.name, dir, k.script, ""), b.coder(dir, presets.IsolationAuto).does("Airlock, ", k, k.lane)}
		if k.lane == pb.LaneGVisor {
			subjects = append(subjects, b.coder(dir, presets.IsolationTrustClassifier).does("Airlock, trust_classifier, ", k, ""))
		}
		all := withPauses(b.ctx, 2, rounds, thinkTime, subjects...)
		bare, own := all[0].median(), all[1].median()
		floor := bare
		if k.lane == pb.LaneGVisor {
			floor = b.insideRunsc(k, dir, rounds)
		}
		overFloor, overBare, trusted = append(overFloor, own/floor), append(overBare, own/bare), append(trusted, all[len(all)-1].median()/bare)
		b.report.atMost(fmt.Sprintf("%s, over its floor (bare %.0f, floor %.0f, Airlock %.0f, trusting %.0f ms)",
			k.name, bare, floor, own, all[len(all)-1].median()), own/floor, 2, "×")
		check(os.RemoveAll(dir))
	}
	b.report.atMost(fmt.Sprintf("Their geometric mean (%.1f × bare; %.1f × with trust_classifier)", geometricMean(overBare), geometricMean(trusted)),
		geometricMean(overFloor), 1.3, "×")
}

func geometricMean(values []float64) float64 {
	product := 1.0
	for _, v := range values {
		product *= v
	}
	return math.Pow(product, 1/float64(len(values)))
}

// coder adds an agent with the coding preset.
func (b *bench) coder(dir, isolation string) agent {
	b.agents++
	name := fmt.Sprint("agent-", b.agents)
	preset := strings.NewReplacer("agent: \""+name+"\"\n", "", "\nsandbox:\n", "\nsandbox:\n  isolation: "+isolation+"\n").
		Replace(string(must(presets.Preset("coding", name, dir))))
	return agent{b.Agent(b.ctx, name, preset), b, dir}.probed()
}

// does returns a subject that runs a kind of work until its changes are applied. An empty lane allows either.
func (a agent) does(prefix string, k kind, lane string) subject {
	return a.runs(prefix+k.name, &pb.Request{Command: k.script, Session: "work"}, func(r *pb.Result) bool {
		return r.Final() && (r.Lane == lane || lane == "") && r.Stdout == "" && slices.Contains([]string{pb.ChangeNone, pb.ChangeApplied}, r.ChangeStatus)
	})
}

// insideRunsc returns the median time of the work within one `runsc do`, once that is warm.
func (b *bench) insideRunsc(k kind, dir string, rounds int) float64 {
	loop := fmt.Sprintf(`for i in {1..%d}; do began=${EPOCHREALTIME/./}; (%s) || exit; echo $((${EPOCHREALTIME/./} - began)); done`, rounds+2, k.script)
	var times []float64
	for _, line := range strings.Fields(must(b.output(dir, append(b.runscArgv(nil, dir), loop)...)))[2:] {
		times = append(times, must(time.ParseDuration(line+"us")).Seconds()*1000)
	}
	printPercentiles("inside runsc do, "+k.name, times)
	return percentile(times, 50)
}
