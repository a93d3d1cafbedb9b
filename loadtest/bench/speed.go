//go:build linux

package main

import (
	"fmt"
	"slices"
	"time"

	pb "github.com/airlock/airlock/proto/airlock/v1"
)

const thinkTime = 100 * time.Millisecond

func (b *bench) latency() {
	defer b.releaseRunsc()
	dir := b.newWorkspace(1)
	a := b.newAgent(dir, false).probed()
	library, stop := b.sandboxRuntimeLs(dir)
	defer stop()
	safe := withPauses(b.ctx, 5, b.samples, thinkTime, a.ls(), b.bubblewrap("ls", dir, "ls", listing))
	risky := withPauses(b.ctx, 5, b.samples, thinkTime, a.rm(), b.runscDo("rm a.txt", dir, "rm a.txt", ""))
	others := withPauses(b.ctx, 5, max(b.samples/5, 1), thinkTime, b.bash("ls", dir, "ls", listing), library)
	b.report.atMost("rm a.txt, gVisor lane: median over runsc do's", risky[0].median()/risky[1].median(), 0.2, "×")
	b.report.atMost("rm a.txt, gVisor lane: p99 over runsc do's median", risky[0].p99()/risky[1].median(), 0.5, "×")
	b.report.atMost("ls, namespace lane: median over bubblewrap's", safe[0].median()/safe[1].median(), 1, "×")
	check(drawChart(b.chart, slices.Concat(others[:1], safe, others[1:], risky)))
	fmt.Println("The chart is", b.chart)

	for _, command := range []func(agent) subject{agent.ls, agent.rm} {
		cold := &series{}
		for range 10 {
			first := command(b.newAgent(dir, false))
			cold.name = "cold: " + first.name
			time.Sleep(3 * thinkTime) // the previous agent is still warming its other lane
			cold.take(time.Now(), first)
		}
		check(cold.err)
		printPercentiles(cold.name, cold.times)
	}
}

// sustained returns the jobs a second of subjects that run side by side, after a warm-up.
func (b *bench) sustained(subjects ...subject) float64 {
	closedLoop(b.ctx, b.span/2, subjects...)
	s, rate := closedLoop(b.ctx, b.span, subjects...)
	s.print()
	fmt.Printf("    %.0f jobs/s, %d at a time\n", rate, len(subjects))
	return rate
}

// overPeer returns Airlock's sustained rate as a multiple of the best peer's.
func (b *bench) overPeer(command func(agent) subject, peers ...subject) float64 {
	const atOnce = 8
	theirs := 0.0
	for _, peer := range peers {
		theirs = max(theirs, b.sustained(slices.Repeat([]subject{peer}, atOnce)...))
	}
	return b.sustained(b.crowd(atOnce, command)...) / theirs
}

func (b *bench) sustainedNamespace() {
	b.report.atLeast("Sustained ls, namespace lane, over bubblewrap", b.overPeer(agent.ls, b.bubblewrap("ls", b.newWorkspace(1), "ls", listing)), 0.75, "×")
}

func (b *bench) sustainedGVisor() {
	defer b.releaseRunsc()
	dir := b.newWorkspace(1)
	calm := b.runscDo("not spinning, rm a.txt", dir, "rm a.txt", "", "--systrap-disable-fast-path")
	b.report.atLeast("Sustained rm a.txt, gVisor lane, over runsc do", b.overPeer(agent.rm, b.runscDo("rm a.txt", dir, "rm a.txt", ""), calm), 3, "×")
}

func (b *bench) openLoop() {
	agents := b.crowd(8, agent.ls)
	fmt.Printf("%g jobs/s at random moments, over 8 agents\n", b.rate)
	openLoop(b.ctx, b.rate, b.span, agents...).print()
}

func (b *bench) cli() {
	a := b.newAgent(b.newWorkspace(1), false)
	whole := subject{name: "airlock run -- true, as a process", do: func() (*pb.Result, error) {
		return nil, b.Command(b.ctx, "run", "--agent", a.User(), "--", "true").Run()
	}}
	both := withPauses(b.ctx, 5, max(b.samples/2, 1), thinkTime, a.runs("Airlock, true", &pb.Request{Command: "true"}, (*pb.Result).Final), whole)
	b.report.atMost("airlock run -- true, above the NATS figure", both[1].median()-both[0].median(), 25, "ms")
}

func (b *bench) flood() {
	const agents, inFlight = 50, 64
	others, flooder := b.crowd(agents-1, agent.ls), b.crowd(1, agent.ls)
	openLoop(b.ctx, agents/2, b.span/2, others...)
	calm := openLoop(b.ctx, agents/2, 2*b.span, others...)
	calm.name = "49 agents, each every 2 s"
	calm.print()
	flooded := make(chan *series)
	go func() {
		s, _ := closedLoop(b.ctx, 2*b.span, slices.Repeat(flooder, inFlight)...)
		flooded <- s
	}()
	loud := openLoop(b.ctx, agents/2, 2*b.span, others...)
	flood := <-flooded
	loud.name, flood.name = "the same, beside a flood", fmt.Sprintf("the flood, %d at a time", inFlight)
	loud.print()
	flood.print()
	b.report.atMost("The others' p99 beside a flood, over without", loud.p99()/calm.p99(), 3, "×")
}

func (b *bench) session() {
	a := b.newAgent(b.newWorkspace(1), false)
	step := a.runs("", &pb.Request{Session: "s", Command: "touch f$RANDOM$RANDOM"}, func(r *pb.Result) bool { return r.ChangeStatus == pb.ChangeHeld })
	all := &series{}
	for range 200 {
		time.Sleep(thinkTime / 2)
		all.take(time.Now(), step)
	}
	check(all.err)
	printPercentiles("held commands 1 to 20 of a session", all.times[:20])
	printPercentiles("held commands 181 to 200", all.times[180:])
}
