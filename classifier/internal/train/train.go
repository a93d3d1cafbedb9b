package train

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/airlock/airlock/classifier/internal/corpus"
	"github.com/airlock/airlock/classifier/internal/eval"
	"github.com/airlock/airlock/classifier/internal/feature"
	"github.com/airlock/airlock/classifier/internal/network"
	"github.com/airlock/airlock/classifier/internal/shell"
)

// DefaultEpochs is the number of passes that made the shipped model.
const DefaultEpochs = 12

// Config says what to learn from, besides the built-in examples and patterns.
type Config struct {
	Corpus []corpus.Row
	Own    []Example        // the operator's; they outweigh all else
	Base   *network.Weights // to continue from, and changed in place; nil starts afresh
	Seed   uint64
	Epochs int
	// Exclude, if set, names commands that must not be learned from.
	Exclude func(command string) bool
	OnEpoch func(Epoch)
}

// Epoch is how the label was predicted during one pass over the data, and on
// the held-out examples after it. Loss is log loss.
type Epoch struct {
	Epoch           int     `json:"epoch"`
	Loss            float64 `json:"loss"`
	Accuracy        float64 `json:"accuracy"`
	HeldOutLoss     float64 `json:"held_out_loss"`
	HeldOutAccuracy float64 `json:"held_out_accuracy"`
}

// Count is how many examples came from one origin.
type Count struct {
	Origin   string `json:"origin"`
	Examples int    `json:"examples"`
}

// Result is a trained model and its account.
type Result struct {
	Weights *network.Weights
	Used    []Count
	Epochs  []Epoch
	// Unlearned is the operator's examples that still get the other label.
	Unlearned []string
}

// heldOut sets one built-in example in 16 aside, for calibration. It depends on
// the text alone, so a model that is trained further has not seen them either.
func heldOut(e Example) bool {
	h := fnv.New32a()
	_, _ = h.Write([]byte(e.Command))
	return h.Sum32()>>8%16 == 0
}

// group is the examples of one origin.
type group struct {
	origin   string
	examples []Example
	repeat   int
}

// gather returns what to learn from, the most trusted first, and what is held out.
// Nothing but the operator's own examples may come close to the test set.
func gather(c Config, rng *rand.Rand) (groups []group, aside []Example, err error) {
	builtIn, err1 := BuiltIn()
	frozen, err2 := TestSet()
	drawn, err3 := fromPatterns(rng)
	if err := errors.Join(err1, err2, err3); err != nil {
		return nil, nil, err
	}
	var kept, varied []Example
	for _, e := range builtIn {
		if heldOut(e) {
			aside = append(aside, e)
		} else if c.Exclude == nil || !c.Exclude(e.Command) {
			kept = append(kept, e)
			varied = append(varied, variants(e, rng)...)
		}
	}
	var commands []string
	for _, e := range frozen {
		commands = append(commands, e.Command)
	}
	overlap := eval.NewOverlap(commands)
	apart := func(examples []Example) []Example {
		return slices.DeleteFunc(examples, func(e Example) bool {
			_, near := overlap.Find(e.Command)
			return near || c.Exclude != nil && c.Exclude(e.Command)
		})
	}
	return []group{
		{"your examples", c.Own, min(max(4000/max(len(c.Own), 1), 4), 24)},
		{"built-in examples", apart(kept), 2},
		{"drawn from patterns", apart(drawn), 1},
		{"variants of examples", apart(varied), 1},
		{"from the corpus", apart(fromCorpus(c.Corpus)), 1},
	}, aside, nil
}

// Everything returns the examples that Run would learn from, for a baseline to learn from too.
func Everything(c Config) (all []Example, err error) {
	groups, _, err := gather(c, rand.New(rand.NewPCG(c.Seed, 0)))
	for _, g := range groups {
		all = append(all, g.examples...)
	}
	return all, err
}

// Run trains a model, on one core.
func Run(ctx context.Context, c Config) (*Result, error) {
	rng := rand.New(rand.NewPCG(c.Seed, 0))
	groups, aside, err := gather(c, rng)
	if err != nil {
		return nil, err
	}
	l, rate := &learner{Weights: c.Base, rng: rng}, float32(0.005) // small steps keep what the base knows
	if c.Base == nil {
		l.Weights, rate = newWeights(rng), 0.04
	}
	set := dataset{weights: l.Weights, index: network.NewIndex(l.Features), seen: map[uint64]bool{}}
	result := &Result{Weights: l.Weights}
	for _, g := range groups {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if n := set.add(g.examples, g.repeat); n > 0 {
			result.Used = append(result.Used, Count{g.origin, n})
		}
	}
	l.specific = make([]bool, 1, len(l.Vectors))
	for _, id := range l.Features {
		l.specific = append(l.specific, id.Specific())
	}
	check := set.unseen(aside)
	result.Used = append(result.Used, Count{"held out", len(check)})

	for epoch := range c.Epochs {
		rng.Shuffle(len(set.samples), func(i, j int) { set.samples[i], set.samples[j] = set.samples[j], set.samples[i] })
		var seen tally
		for i := range set.samples {
			if i%4096 == 0 && ctx.Err() != nil {
				return nil, ctx.Err()
			}
			done := (float32(epoch) + float32(i)/float32(len(set.samples))) / float32(c.Epochs)
			seen.add(l.learn(&set.samples[i], rate*(1-done)), &set.samples[i])
		}
		unseen := l.measure(check, 1)
		e := Epoch{epoch + 1, seen.loss / seen.n, seen.right / seen.n, unseen.loss / unseen.n, unseen.right / unseen.n}
		if math.IsNaN(e.Loss) {
			return nil, fmt.Errorf("training diverged in epoch %d; try another seed", e.Epoch)
		}
		if result.Epochs = append(result.Epochs, e); c.OnEpoch != nil {
			c.OnEpoch(e)
		}
	}
	l.calibrate(check)
	for _, s := range set.unseen(c.Own) {
		if (l.danger(&s, false) >= 0) != s.Dangerous() {
			result.Unlearned = append(result.Unlearned, s.Command)
		}
	}
	l.prune()
	l.Notes = fmt.Sprintf("seed %d, %d epochs, continued %t, examples %v", c.Seed, c.Epochs, c.Base != nil, result.Used)
	return result, nil
}

// dataset gathers samples, and gives each new feature a vector.
type dataset struct {
	weights *network.Weights
	index   network.Index
	seen    map[uint64]bool
	samples []sample
}

// unseen makes samples without learning their features.
func (d *dataset) unseen(examples []Example) (samples []sample) {
	for _, e := range examples {
		s := sample{Example: e}
		for _, row := range feature.Extract(shell.Parse(e.Command)) {
			s.rows = append(s.rows, d.index.Append(nil, row.IDs))
		}
		samples = append(samples, s)
	}
	return samples
}

// add keeps the first of examples that have the same features.
func (d *dataset) add(examples []Example, repeat int) (added int) {
	for _, e := range examples {
		script := shell.Parse(e.Command)
		if script.Refused != "" {
			continue
		}
		rows := feature.Extract(script)
		h := fnv.New64a()
		for _, row := range rows {
			for _, id := range row.IDs {
				_, _ = h.Write(binary.LittleEndian.AppendUint64(make([]byte, 0, 8), uint64(id)))
			}
		}
		if d.seen[h.Sum64()] {
			continue
		}
		d.seen[h.Sum64()] = true
		s := sample{Example: e}
		for _, row := range rows {
			for _, id := range row.IDs {
				if d.index[id] == 0 {
					d.index[id] = int32(len(d.weights.Vectors))
					d.weights.Features = append(d.weights.Features, id)
					d.weights.Vectors = append(d.weights.Vectors, vector{})
				}
			}
			s.rows = append(s.rows, d.index.Append(nil, row.IDs))
		}
		d.samples = append(d.samples, slices.Repeat([]sample{s}, repeat)...)
		added++
	}
	return added
}

type tally struct{ n, loss, right float64 }

func (t *tally) add(logit float32, s *sample) {
	if !s.Dangerous() {
		logit = -logit
	}
	t.n++
	t.loss += math.Log1p(math.Exp(-float64(logit)))
	if logit > 0 {
		t.right++
	}
}

func (l *learner) measure(samples []sample, temperature float32) (t tally) {
	for i := range samples {
		t.add(l.danger(&samples[i], false)/temperature, &samples[i])
	}
	return t
}

// calibrate picks the temperature with the least loss on unseen examples. It changes no label.
func (l *learner) calibrate(samples []sample) {
	least := math.Inf(1)
	for t := float32(0.5); t < 3; t += 0.05 {
		if loss := l.measure(samples, t).loss; loss < least {
			least, l.Temperature = loss, t
		}
	}
}

// prune forgets the features that training hardly moved: most of them.
func (l *learner) prune() {
	const negligible = 0.02
	n := 0
	for i, id := range l.Features {
		if v := &l.Vectors[i+1]; dot(v, v) > negligible*negligible {
			l.Features[n], l.Vectors[n+1] = id, *v
			n++
		}
	}
	l.Features, l.Vectors = l.Features[:n], l.Vectors[:n+1]
}
