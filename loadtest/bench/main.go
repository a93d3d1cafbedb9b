//go:build linux

// Command bench measures Airlock beside its peers, in one run on one machine.
//
// Airlock is timed from the NATS publish to the reply, with every guarantee on,
// and each reply is checked. It works on decoys in a temporary directory, and
// every loop is bounded. A missed target is reported and is not an error.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/airlock/airlock/internal/script"
	"github.com/airlock/airlock/loadtest/internal/solo"
)

// bench is one case's stack, and where its figures go.
type bench struct {
	*solo.Stack
	*options
	ctx    context.Context
	report *report
	agents int
}

type options struct {
	binary, chart, kinds string
	samples              int
	span, soak           time.Duration
	rate                 float64
}

// Each case gets a fresh stack.
var cases = []struct {
	name     string
	run      func(*bench)
	settings []string
}{
	{"latency", (*bench).latency, nil},
	{"sustained-namespace", (*bench).sustainedNamespace, nil},
	{"sustained-gvisor", (*bench).sustainedGVisor, nil},
	{"open", (*bench).openLoop, nil},
	{"cli", (*bench).cli, nil},
	{"hook", (*bench).hooked, nil},
	{"work", func(b *bench) { b.realWork(1) }, nil},
	{"tenfold", func(b *bench) { b.realWork(10) }, nil},
	{"scale", (*bench).scale, nil},
	{"session", (*bench).session, nil},
	{"image", (*bench).image, nil},
	{"e2b", (*bench).e2b, nil},
	{"flood", (*bench).flood, nil},
	{"idle", (*bench).idle, nil},
	{"output", (*bench).largeOutput, nil},
	// With a short retention, what grows is a leak and not the record.
	{"soak", (*bench).soakTest, []string{"AIRLOCK_RETENTION_JOBS=1m", "AIRLOCK_RETENTION_UNDO=1m", "AIRLOCK_RETENTION_OUTPUT=1m"}},
}

func main() {
	var o options
	var names []string
	for _, c := range cases {
		names = append(names, c.name)
	}
	only := flag.String("run", "", "a regular expression that picks among: "+strings.Join(names, ", "))
	flag.StringVar(&o.binary, "airlock", "bin/airlock", "the program to measure")
	flag.StringVar(&o.chart, "chart", "bin/latency.svg", "where to draw the latency chart")
	flag.StringVar(&o.kinds, "kinds", "", "a regular expression that picks among the kinds of real work")
	flag.IntVar(&o.samples, "samples", 200, "commands for each latency figure")
	flag.DurationVar(&o.span, "span", 10*time.Second, "how long each sustained load lasts")
	flag.Float64Var(&o.rate, "rate", 50, "jobs a second in the open loop")
	flag.DurationVar(&o.soak, "soak", 0, "how long to soak; without it there is no soak")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, &o, *only)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o *options, only string) (failures error) {
	picked, err := regexp.Compile(only)
	if err != nil {
		return err
	}
	load, _ := os.ReadFile("/proc/loadavg") // for the reader's judgement only
	fmt.Printf("%d cores, load average %s", runtime.NumCPU(), load)
	r := &report{}
	for _, c := range cases {
		if !picked.MatchString(c.name) || c.name == "soak" && o.soak == 0 || ctx.Err() != nil {
			continue
		}
		fmt.Printf("\n== %s\n", c.name)
		if err := o.runCase(ctx, r, c.run, c.settings); err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", c.name, err))
		}
	}
	r.print()
	return failures
}

func (o *options) runCase(ctx context.Context, r *report, run func(*bench), settings []string) (err error) {
	defer script.Catch(&err)
	stack := solo.Start(ctx, o.binary, settings...)
	defer func() { err = stack.Stop() }()
	run(&bench{Stack: stack, options: o, ctx: ctx, report: r})
	return nil
}

// check and must end a case, whose figures would mean nothing after an error.
func check(err error)                  { script.Check(err) }
func must[T any](value T, err error) T { return script.Must(value, err) }

// report collects each figure beside its target.
type report struct{ rows []string }

func (r *report) atMost(what string, figure, target float64, unit string) {
	r.add(what, figure, "≤", target, unit, figure <= target)
}

func (r *report) atLeast(what string, figure, target float64, unit string) {
	r.add(what, figure, "≥", target, unit, figure >= target)
}

func (r *report) add(what string, figure float64, relation string, target float64, unit string, met bool) {
	outcome := "met"
	if !met {
		outcome = "MISSED"
	}
	r.rows = append(r.rows, fmt.Sprintf("%s\t%.2f %s\t%s %g\t%s", what, figure, unit, relation, target, outcome))
}

func (r *report) print() {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintf(table, "\nCase\tFigure\tTarget\t\n%s\n", strings.Join(r.rows, "\n"))
	_ = table.Flush()
}
