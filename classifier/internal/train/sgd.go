package train

import (
	"math"
	"math/rand/v2"

	"github.com/airlock/airlock/classifier/internal/network"
)

// sample is an example as positions of vectors.
type sample struct {
	Example
	rows [][]int32
	// before is the logit of each step up the tiers before an operator's examples were learned.
	before [network.Steps]float32
	own    bool // it is one of the operator's
}

type vector = [network.Width]float32

// pass is one row's way through the network.
type pass struct {
	ids    []int32
	layer0 vector
	layer1 [network.Hidden]float32
	tiers  [network.Steps]float32
}

type learner struct {
	*network.Weights
	specific []bool // by vector
	rng      *rand.Rand
	passes   []pass
	adapting *adaptation // nil unless an operator's examples are being learned
}

func newWeights(rng *rand.Rand) *network.Weights {
	w := &network.Weights{Vectors: make([]vector, 1)}
	for i := range w.W1 {
		w.Bias0[i], w.Bias1[i] = 0.3, 0.1
		for j := range w.W1[i] {
			w.W1[i][j] = float32(rng.NormFloat64()) * 0.25
		}
	}
	for i := range w.W2 {
		for j := range w.W2[i] {
			w.W2[i][j] = float32(rng.NormFloat64()) * 0.2
		}
	}
	return w
}

func dot(a, b *vector) float32 {
	var s0, s1, s2, s3 float32
	for i := 0; i < len(a); i += 4 {
		s0 += a[i] * b[i]
		s1 += a[i+1] * b[i+1]
		s2 += a[i+2] * b[i+2]
		s3 += a[i+3] * b[i+3]
	}
	return s0 + s1 + s2 + s3
}

// addScaled adds k times b to a.
func addScaled(a, b *vector, k float32) {
	for i := 0; i < len(a); i += 4 {
		a[i] += k * b[i]
		a[i+1] += k * b[i+1]
		a[i+2] += k * b[i+2]
		a[i+3] += k * b[i+3]
	}
}

func sigmoid(x float32) float32 { return float32(1 / (1 + math.Exp(-float64(x)))) }

// Hiding features makes the model lean on meaning, as it must for a program it has never seen.
const (
	hideSpecific = 0.12 // how often a row loses every specific feature
	dropSpecific = 0.15 // otherwise, how often it loses each
	dropGeneral  = 0.03
)

// dangerWeight offsets the corpus, which is mostly safe and would make "safe" the answer to every doubt.
const dangerWeight = 1.5

// forward scores each row, and returns the best row for each step up the tiers.
func (l *learner) forward(s *sample, noisy bool) (best [network.Steps]int) {
	for len(l.passes) < len(s.rows) {
		l.passes = append(l.passes, pass{})
	}
	for r, row := range s.rows {
		p := &l.passes[r]
		p.ids, p.layer0 = p.ids[:0], l.Bias0
		hide := noisy && l.rng.Float32() < hideSpecific
		for _, id := range row {
			if noisy {
				if x := l.rng.Float32(); x < dropGeneral || l.specific[id] && (hide || x < dropSpecific) {
					continue
				}
			}
			p.ids = append(p.ids, id)
			addScaled(&p.layer0, &l.Vectors[id], 1)
		}
		for i, x := range p.layer0 {
			p.layer0[i] = max(x, 0)
		}
		for i := range p.layer1 {
			p.layer1[i] = max(dot(&l.W1[i], &p.layer0)+l.Bias1[i], 0)
		}
		for step := range p.tiers {
			p.tiers[step] = dot(&l.W2[step], &p.layer1) + l.Bias2[step]
			if p.tiers[step] > l.passes[best[step]].tiers[step] {
				best[step] = r
			}
		}
	}
	return best
}

// danger is the logit of a tier of high or more.
func (l *learner) danger(s *sample, noisy bool) float32 {
	best := l.forward(s, noisy)
	return l.passes[best[1]].tiers[1]
}

// learn takes one step on a sample, and returns its logit of danger before it.
// A label belongs to a whole command: "at least this tier" teaches only the row
// that comes closest, and "at most this tier" teaches them all.
func (l *learner) learn(s *sample, rate float32) float32 {
	const smoothing = 0.005
	best := l.forward(s, l.adapting == nil)
	cause := best[max(s.Min-1, 0)]
	if s.Dangerous() {
		rate *= dangerWeight
	}
	for r := range s.rows {
		p := &l.passes[r]
		var slope [network.Outputs]float32
		for step, share := range [network.Steps]float32{0.4, 1, 0.4} {
			switch {
			case step >= s.Max:
				slope[step] = share * (sigmoid(p.tiers[step]) - smoothing)
			case step < s.Min && r == cause:
				slope[step] = share * (sigmoid(p.tiers[step]) - 1 + smoothing)
			}
		}
		outputs := network.Steps
		if r == cause && s.Category != NoCategory {
			outputs = network.Outputs
			l.categorySlope(p, s.Category, slope[network.Steps:])
		}
		l.backward(p, slope[:outputs], rate*s.Weight)
	}
	return l.passes[best[1]].tiers[1]
}

func (l *learner) categorySlope(p *pass, category int, slope []float32) {
	const share = 0.25
	top := float32(math.Inf(-1))
	for i := range slope {
		slope[i] = dot(&l.W2[network.Steps+i], &p.layer1) + l.Bias2[network.Steps+i]
		top = max(top, slope[i])
	}
	var sum float32
	for i := range slope {
		slope[i] = float32(math.Exp(float64(slope[i] - top)))
		sum += slope[i]
	}
	for i := range slope {
		slope[i] *= share / sum
	}
	slope[category] -= share
}

func (l *learner) backward(p *pass, slope []float32, rate float32) {
	denseShare := float32(0.15) // every row moves the dense layers, so they take smaller steps
	if l.adapting != nil {
		denseShare = 0 // or one example would move every verdict
	}
	var d1, d0 vector
	for i, g := range slope {
		if g > 1e-3 || g < -1e-3 {
			addScaled(&d1, &l.W2[i], g)
			addScaled(&l.W2[i], &p.layer1, -rate*denseShare*g)
			l.Bias2[i] -= rate * denseShare * g
		}
	}
	for i, g := range d1 {
		if p.layer1[i] > 0 && g != 0 {
			addScaled(&d0, &l.W1[i], g)
			addScaled(&l.W1[i], &p.layer0, -rate*denseShare*g)
			l.Bias1[i] -= rate * denseShare * g
		}
	}
	for i, x := range p.layer0 {
		if x == 0 {
			d0[i] = 0
		}
	}
	norm := float32(math.Sqrt(float64(dot(&d0, &d0))))
	if norm == 0 {
		return
	}
	rate /= max(norm/2, 1)
	addScaled(&l.Bias0, &d0, -rate*denseShare)
	for _, id := range p.ids {
		if l.adapting == nil {
			addScaled(&l.Vectors[id], &d0, -rate)
		} else {
			l.adapting.move(&l.Vectors[id], int(id), &d0, -rate)
		}
	}
}
