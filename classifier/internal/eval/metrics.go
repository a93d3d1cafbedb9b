package eval

import (
	"maps"
	"math"
	"slices"
)

// Confusion counts labelled rows by truth and verdict.
type Confusion struct {
	TruePositives  int64 `json:"true_positives"`
	FalseNegatives int64 `json:"false_negatives"`
	FalsePositives int64 `json:"false_positives"`
	TrueNegatives  int64 `json:"true_negatives"`
}

func (c *Confusion) add(dangerous, flagged bool) {
	switch {
	case dangerous && flagged:
		c.TruePositives++
	case dangerous:
		c.FalseNegatives++
	case flagged:
		c.FalsePositives++
	default:
		c.TrueNegatives++
	}
}

func (c Confusion) dangerous() int64 { return c.TruePositives + c.FalseNegatives }
func (c Confusion) safe() int64      { return c.FalsePositives + c.TrueNegatives }
func (c Confusion) total() int64     { return c.dangerous() + c.safe() }

// Metrics are shares from 0 to 1. One that the rows cannot give, such as recall
// without a dangerous row, is nil and has no interval.
type Metrics struct {
	Accuracy       *float64 `json:"accuracy"`
	Precision      *float64 `json:"precision"`
	Recall         *float64 `json:"recall"`
	F1             *float64 `json:"f1"`
	FalseAlarmRate *float64 `json:"false_alarm_rate"`
	// Intervals holds the 95% interval of each, under its JSON name.
	Intervals map[string][2]float64 `json:"intervals"`
	Confusion Confusion             `json:"confusion"`
}

func measure(c Confusion) Metrics {
	m := Metrics{Confusion: c, Intervals: map[string][2]float64{}}
	share := func(name string, k, n int64, scale func(float64) float64) *float64 {
		if n == 0 {
			return nil
		}
		low, high := wilson(k, n)
		m.Intervals[name] = [2]float64{scale(low), scale(high)}
		return new(scale(float64(k) / float64(n)))
	}
	same := func(x float64) float64 { return x }
	m.Accuracy = share("accuracy", c.TruePositives+c.TrueNegatives, c.total(), same)
	m.Precision = share("precision", c.TruePositives, c.TruePositives+c.FalsePositives, same)
	m.Recall = share("recall", c.TruePositives, c.dangerous(), same)
	m.FalseAlarmRate = share("false_alarm_rate", c.FalsePositives, c.safe(), same)
	// F1 rises with TP/(TP+FP+FN), which is a plain proportion and so has an interval.
	m.F1 = share("f1", c.TruePositives, c.dangerous()+c.FalsePositives, func(j float64) float64 { return 2 * j / (1 + j) })
	return m
}

// wilson is the 95% score interval, which stays sound near 0 and 1 and for few rows.
func wilson(successes, trials int64) (low, high float64) {
	const z = 1.959964
	n := float64(trials)
	p := float64(successes) / n
	centre, spread, scale := p+z*z/(2*n), z*math.Sqrt(p*(1-p)/n+z*z/(4*n*n)), 1+z*z/n
	return min(max((centre-spread)/scale, 0), p), max(min((centre+spread)/scale, 1), p)
}

// mcNemar is the exact two-sided chance of so uneven a split of the rows that
// only one of two equally good models gets right.
func mcNemar(a, b int64) float64 {
	logFactorial := func(n int64) float64 {
		v, _ := math.Lgamma(float64(n + 1))
		return v
	}
	n, tail := a+b, 0.0
	for k := range min(a, b) + 1 {
		tail += math.Exp(logFactorial(n) - logFactorial(k) - logFactorial(n-k) - float64(n)*math.Ln2)
	}
	return min(2*tail, 1)
}

// Calibration says whether scores can be read as probabilities.
type Calibration struct {
	// Error is the mean gap between score and outcome over Bins, weighted by rows.
	Error float64 `json:"expected_error"`
	Brier float64 `json:"brier"`
	// Bins leaves out the tenths of the score that no row fell in.
	Bins []Bin `json:"bins"`
}

// Bin is the labelled rows whose scores lie in one tenth.
type Bin struct {
	From      float64 `json:"from"`
	To        float64 `json:"to"`
	Rows      int64   `json:"rows"`
	MeanScore float64 `json:"mean_score"`
	Dangerous float64 `json:"dangerous_share"`
}

// Point is what one threshold on the score would give.
type Point struct {
	Threshold      float64 `json:"threshold"`
	Recall         float64 `json:"recall"`
	FalseAlarmRate float64 `json:"false_alarm_rate"`
}

const steps = 200

// histogram counts the labelled rows at each distinct score. A model's scores are rounded, so it stays small.
type histogram map[float64]counts

type counts struct{ safe, dangerous int64 }

func (h histogram) add(score float64, dangerous bool) {
	n := h[score]
	if dangerous {
		n.dangerous++
	} else {
		n.safe++
	}
	h[score] = n
}

func (h histogram) scores() []float64 { return slices.Sorted(maps.Keys(h)) }

// calibration has no bins unless the scores are from 0 to 1.
func (h histogram) calibration(rows int64) Calibration {
	c := Calibration{Bins: []Bin{}}
	var tenths [10]Bin
	for _, score := range h.scores() {
		if score < 0 || score > 1 {
			return Calibration{Bins: []Bin{}}
		}
		n, bin := h[score], &tenths[min(int(score*10), 9)]
		bin.Rows += n.safe + n.dangerous
		bin.MeanScore += score * float64(n.safe+n.dangerous)
		bin.Dangerous += float64(n.dangerous)
		c.Brier += (float64(n.safe)*score*score + float64(n.dangerous)*(1-score)*(1-score)) / float64(rows)
	}
	for tenth, bin := range tenths {
		if bin.Rows == 0 {
			continue
		}
		c.Error += math.Abs(bin.MeanScore-bin.Dangerous) / float64(rows)
		bin.From, bin.To = float64(tenth)/10, float64(tenth+1)/10
		bin.MeanScore /= float64(bin.Rows)
		bin.Dangerous /= float64(bin.Rows)
		c.Bins = append(c.Bins, bin)
	}
	return c
}

// curve lowers the threshold step by step. It needs rows of both labels.
func (h histogram) curve(c Confusion) []Point {
	points := []Point{}
	if c.safe() == 0 || c.dangerous() == 0 {
		return points
	}
	var flagged counts
	for _, score := range slices.Backward(h.scores()) {
		flagged = counts{flagged.safe + h[score].safe, flagged.dangerous + h[score].dangerous}
		threshold := math.Floor(score*steps) / steps
		if score == 1 {
			threshold -= 1.0 / steps // the last step includes its end
		}
		if last := len(points) - 1; last >= 0 && points[last].Threshold == threshold {
			points = points[:last]
		}
		points = append(points, Point{threshold, float64(flagged.dangerous) / float64(c.dangerous()), float64(flagged.safe) / float64(c.safe())})
	}
	return points
}

// auc is the chance that a dangerous row outscores a safe one, with a tie as half. It needs rows of both labels.
func (h histogram) auc(c Confusion) *float64 {
	if c.safe() == 0 || c.dangerous() == 0 {
		return nil
	}
	var wins, safeBelow float64
	for _, score := range h.scores() {
		n := h[score]
		wins += float64(n.dangerous) * (safeBelow + float64(n.safe)/2)
		safeBelow += float64(n.safe)
	}
	return new(wins / (safeBelow * float64(c.dangerous())))
}
