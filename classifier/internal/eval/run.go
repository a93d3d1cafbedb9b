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
	Refused bool
	Opaque  bool
	// Lane is where the default policy would run the command. It is "" for another guard.
	Lane                   string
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
	// Threshold, if set, is the score from which a model's verdict is dangerous.
	Threshold *float64
	// Scores, if set, are compared with the model, in place of a second one.
	Scores *Scores
	// Predictions, if set, gets each row with its verdicts, in order.
	Predictions *PredictionWriter
	// Progress, if set, is told the rows done so far, on Run's goroutine.
	Progress func(rows int64)
}

const (
	batchRows  = 256
	batchBytes = 1 << 20

	latencySamples = 1000
	latencyBudget  = 10 * time.Second // a large model would take minutes over all the samples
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
	var tallies []*tally
	for _, m := range models {
		tallies = append(tallies, newTally(m.Name, o.Worst))
	}
	if o.Scores != nil {
		tallies = append(tallies, newTally(o.Scores.name, o.Worst))
	}
	switch {
	case len(models) < 1 || len(tallies) > 2:
		return nil, fmt.Errorf("a run takes one model or two, not %d", len(tallies))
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
		report:  Report{Version: formatVersion, Source: o.Source, RunAt: start.UTC(), Threshold: o.Threshold},
		options: o,
		tallies: tallies,
		random:  rand.New(rand.NewPCG(1, 1)),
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
		select {
		case <-b.done:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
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
	if err := o.Scores.checkCount(r.report.Rows); err != nil {
		return nil, err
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
		b.err = err
		if err != nil || ctx.Err() != nil {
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
		predictions, err := r.predictions(b, i)
		if err != nil {
			return err
		}
		for m, t := range r.tallies {
			t.add(row, predictions[m])
		}
		switch {
		case row.Label == "":
			r.report.Unlabelled++
		case len(predictions) == 1 || predictions[0].Dangerous == predictions[1].Dangerous:
		case predictions[0].Dangerous == (row.Label == Dangerous):
			r.onlyRight[0]++
		default:
			r.onlyRight[1]++
		}
		if w := r.options.Predictions; w != nil {
			if err := w.write(row, predictions); err != nil {
				return fmt.Errorf("cannot write the predictions: %w", err)
			}
		}
		r.offer(row.Command)
	}
	return nil
}

// predictions gives each model's verdict on a batch's row. It is called once for each row, in order.
func (r *run) predictions(b *batch, i int) (all []Prediction, err error) {
	for _, predictions := range b.predictions {
		p := predictions[i]
		if threshold := r.options.Threshold; threshold != nil {
			p.Dangerous = p.Refused || p.Score >= *threshold
		}
		all = append(all, p)
	}
	if r.options.Scores == nil {
		return all, nil
	}
	p, err := r.options.Scores.next(b.rows[i])
	return append(all, p), err
}

// offer keeps an even sample of the commands, to be timed once nothing else runs.
func (r *run) offer(command string) {
	if len(command) > maxSampleBytes {
		return
	}
	r.sampled++
	if len(r.sample) < latencySamples {
		r.sample = append(r.sample, strings.Clone(command))
	} else if i := r.random.Int64N(r.sampled); i < latencySamples {
		r.sample[i] = strings.Clone(command)
	}
}

func (r *run) finish(models []Model) *Report {
	for i, m := range models {
		r.tallies[i].Latency = timeEach(m, r.sample)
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
	var times []float64
	for i, began := 0, time.Now(); i < len(commands) && (i == 0 || time.Since(began) < latencyBudget); i++ {
		start := time.Now()
		m.Predict(commands[i : i+1])
		times = append(times, float64(time.Since(start))/float64(time.Microsecond))
	}
	slices.Sort(times)
	at := func(percent int) float64 { return times[(len(times)*percent+99)/100-1] }
	return Latency{Samples: len(times), Median: at(50), P95: at(95), P99: at(99), Max: at(100)}
}
