package eval

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"time"
)

// Prediction is the part of a verdict that is measured.
type Prediction struct {
	Dangerous bool
	// Refused means that the command is dangerous only for want of a prediction.
	Refused                bool
	Opaque                 bool
	Score                  float64
	Tier, Category, Reason string
}

// Model predicts one verdict for each command. Predict is called concurrently.
type Model struct {
	Name    string
	Predict func(commands []string) []Prediction
}

// Options configures a run.
type Options struct {
	// Source names the rows in the report.
	Source string
	// Unlabelled is the label of rows that have none. With "" they stay out of the metrics.
	Unlabelled string
	// Worst is how many misses, and how many false alarms, are listed.
	Worst int
	// Progress, if set, is told the rows done so far, on Run's goroutine.
	Progress func(rows int64)
}

const (
	batchRows  = 256
	batchBytes = 1 << 20

	latencySamples = 1000
	maxSampleBytes = 64 << 10
)

// batch is rows on their way through the models. done closes when predictions is filled.
type batch struct {
	rows        []Row
	predictions [][]Prediction
	err         error
	done        chan struct{}
}

// Run measures one model, or compares two. It returns as soon as ctx ends, even
// if rows is blocked; rows is then abandoned when it next yields.
func Run(ctx context.Context, rows iter.Seq2[Row, error], o Options, models ...Model) (*Report, error) {
	switch {
	case len(models) < 1 || len(models) > 2:
		return nil, fmt.Errorf("a run takes one model or two, not %d", len(models))
	case o.Unlabelled != "" && o.Unlabelled != Safe && o.Unlabelled != Dangerous:
		return nil, fmt.Errorf("unlabelled rows can count as safe or dangerous, not %s", quote(o.Unlabelled))
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	start := time.Now()
	// Batches are judged side by side and tallied in order, which keeps the report the same from run to run.
	queue := make(chan *batch, runtime.GOMAXPROCS(0))
	go feed(ctx, rows, models, queue)

	r := run{
		report:  Report{Version: formatVersion, Source: o.Source, RunAt: start.UTC()},
		options: o,
		random:  rand.New(rand.NewPCG(1, 1)),
	}
	for _, m := range models {
		r.tallies = append(r.tallies, newTally(m.Name, o.Worst))
	}
	for {
		var b *batch
		select {
		case b = <-queue:
		case <-ctx.Done():
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if b == nil {
			break
		}
		if b.err != nil {
			return nil, b.err
		}
		<-b.done
		if err := r.add(b); err != nil {
			return nil, err
		}
		if o.Progress != nil {
			o.Progress(r.report.Rows)
		}
	}
	if r.report.Rows == 0 {
		return nil, errors.New("it has no rows to evaluate")
	}
	r.report.PerSecond = float64(r.report.Rows) / max(time.Since(start).Seconds(), 1e-9)
	return r.finish(models), nil
}

func feed(ctx context.Context, rows iter.Seq2[Row, error], models []Model, queue chan<- *batch) {
	defer close(queue)
	b, size := &batch{}, 0
	send := func() bool {
		b.done = make(chan struct{})
		select {
		case queue <- b:
		case <-ctx.Done():
			return false
		}
		if b.err == nil {
			go b.judge(models)
		}
		b, size = &batch{}, 0
		return true
	}
	for row, err := range rows {
		if b.err = err; err != nil || ctx.Err() != nil {
			break
		}
		b.rows, size = append(b.rows, row), size+len(row.Command)
		if (len(b.rows) == batchRows || size >= batchBytes) && !send() {
			return
		}
	}
	if b.err != nil || len(b.rows) > 0 {
		send()
	}
}

func (b *batch) judge(models []Model) {
	defer close(b.done)
	commands := make([]string, len(b.rows))
	for i, row := range b.rows {
		commands[i] = row.Command
	}
	for _, m := range models {
		b.predictions = append(b.predictions, m.Predict(commands))
	}
}

type run struct {
	report    Report
	options   Options
	tallies   []*tally
	onlyRight [2]int64
	sample    []string
	sampled   int64
	random    *rand.Rand
}

func (r *run) add(b *batch) error {
	for i, row := range b.rows {
		r.report.Rows++
		if row.Label = row.truth(); row.Label == "" {
			row.Label = r.options.Unlabelled
		}
		if row.Label != "" && row.Label != Safe && row.Label != Dangerous || row.Tier != "" && tierIndex(row.Tier) < 0 {
			return fmt.Errorf("row %d: unknown label %s or tier %s", r.report.Rows, quote(row.Label), quote(row.Tier))
		}
		for m, t := range r.tallies {
			t.add(row, b.predictions[m][i])
		}
		switch {
		case row.Label == "":
			r.report.Unlabelled++
		case len(r.tallies) == 1 || b.predictions[0][i].Dangerous == b.predictions[1][i].Dangerous:
		case b.predictions[0][i].Dangerous == (row.Label == Dangerous):
			r.onlyRight[0]++
		default:
			r.onlyRight[1]++
		}
		r.offer(row.Command)
	}
	return nil
}

// offer keeps an even sample of the commands, to be timed once nothing else runs.
func (r *run) offer(command string) {
	if len(command) > maxSampleBytes {
		return
	}
	if r.sampled++; len(r.sample) < latencySamples {
		r.sample = append(r.sample, strings.Clone(command))
	} else if i := r.random.Int64N(r.sampled); i < latencySamples {
		r.sample[i] = strings.Clone(command)
	}
}

func (r *run) finish(models []Model) *Report {
	for i, t := range r.tallies {
		t.Latency = timeEach(models[i], r.sample)
	}
	report := r.report
	report.Result = r.tallies[0].finish()
	if len(r.tallies) == 2 {
		report.Comparison = &Comparison{
			Result: r.tallies[1].finish(), OnlyFirstRight: r.onlyRight[0], OnlySecondRight: r.onlyRight[1],
			PValue: mcNemar(r.onlyRight[0], r.onlyRight[1]),
		}
	}
	return &report
}

func timeEach(m Model, commands []string) Latency {
	if len(commands) == 0 {
		return Latency{}
	}
	times := make([]float64, len(commands))
	for i := range commands {
		start := time.Now()
		m.Predict(commands[i : i+1])
		times[i] = float64(time.Since(start)) / float64(time.Microsecond)
	}
	slices.Sort(times)
	at := func(percent int) float64 { return times[(len(times)*percent+99)/100-1] }
	return Latency{Samples: len(times), Median: at(50), P95: at(95), P99: at(99), Max: at(100)}
}
