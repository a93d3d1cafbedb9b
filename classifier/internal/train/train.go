package train

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/airlock/airlock/classifier/internal/corpus"
	"github.com/airlock/airlock/classifier/internal/eval"
	"github.com/airlock/airlock/classifier/internal/network"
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

// Account says what went into a model, and what came of an operator's examples.
type Account struct {
	Used   []Count `json:"used"`
	Epochs []Epoch `json:"epochs"`
	// Unlearned lists the operator's examples that still get the other label.
	Unlearned []string `json:"unlearned"`
	// Flipped lists the commands whose label those examples changed: lost cases, then other built-in ones, then the operator's.
	Flipped []Flip `json:"flipped"`
}

// Result is a trained model and its account.
type Result struct {
	Weights *network.Weights
	Account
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
// None of it comes close to the test set.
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
	public := fromCorpus(c.Corpus, rng)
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
	kept, drawn, public = apart(kept), apart(drawn), apart(public)
	return []group{
		{"built-in examples", kept, 2},
		{"drawn from patterns", drawn, 1},
		{"variants of examples", apart(varied), 1},
		{"from the corpus", public, 1},
		{"with another verb", apart(contrasts(slices.Concat(kept, drawn, public), rng)), 1},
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

// Run trains a model, on one core. The operator's examples are learned last and
// apart, so that what they change can be told from the rest.
func Run(ctx context.Context, c Config) (*Result, error) {
	rng := rand.New(rand.NewPCG(c.Seed, 0))
	groups, aside, err := gather(c, rng)
	if err != nil {
		return nil, err
	}
	r := &run{Config: c, learner: learner{Weights: c.Base, rng: rng}, aside: aside}
	r.result.Unlearned, r.result.Flipped = []string{}, []Flip{}
	if c.Base == nil {
		r.Weights = newWeights(rng)
	}
	if c.Base == nil || len(c.Own) == 0 {
		err = r.fit(ctx, groups)
	}
	if err == nil && len(c.Own) > 0 {
		err = r.adapt(ctx, groups)
	}
	if err != nil {
		return nil, err
	}
	r.result.Weights = r.Weights
	r.result.Used = append(r.result.Used, Count{"held out", len(aside)})
	r.Notes = fmt.Sprintf("seed %d, %d epochs, continued %t, examples %v", c.Seed, c.Epochs, c.Base != nil, r.result.Used)
	return &r.result, nil
}

// run is one training in progress.
type run struct {
	Config
	learner
	aside  []Example
	result Result
}

// fit learns the groups, afresh or on top of the base.
func (r *run) fit(ctx context.Context, groups []group) error {
	rate := float32(0.035)
	if r.Base != nil {
		rate = 0.005 // small steps keep what the base knows
	}
	set := newDataset(r.Weights)
	for _, g := range groups {
		if err := ctx.Err(); err != nil {
			return err
		}
		if n := set.add(g.examples, g.repeat); n > 0 {
			r.result.Used = append(r.result.Used, Count{g.origin, n})
		}
	}
	r.specific = make([]bool, 1, len(r.Vectors))
	for _, id := range r.Features {
		r.specific = append(r.specific, id.Specific())
	}
	check := set.unseen(r.aside)
	step := func(s *sample, done float32) float32 { return r.learn(s, rate*(1-done)) }
	if err := r.passOver(ctx, set.settle(), check, step); err != nil {
		return err
	}
	r.calibrate(check)
	r.prune()
	r.Round()
	return nil
}

// passOver calls step on every sample in each epoch, with the share of the work that is done.
// step returns the sample's logit of danger. The first passes of a run are the ones reported.
func (r *run) passOver(ctx context.Context, samples, check []sample, step func(s *sample, done float32) float32) error {
	report := len(r.result.Epochs) == 0
	for epoch := range r.Epochs {
		r.rng.Shuffle(len(samples), func(i, j int) { samples[i], samples[j] = samples[j], samples[i] })
		var seen tally
		for i := range samples {
			if i%4096 == 0 && ctx.Err() != nil {
				return ctx.Err()
			}
			done := (float32(epoch) + float32(i)/float32(len(samples))) / float32(r.Epochs)
			seen.add(step(&samples[i], done), &samples[i])
		}
		unseen := r.measure(check, 1)
		e := Epoch{epoch + 1, seen.loss / seen.n, seen.right / seen.n, unseen.loss / unseen.n, unseen.right / unseen.n}
		if math.IsNaN(e.Loss) {
			return fmt.Errorf("training diverged in epoch %d; try another seed", e.Epoch)
		}
		if !report {
			continue
		}
		r.result.Epochs = append(r.result.Epochs, e)
		if r.OnEpoch != nil {
			r.OnEpoch(e)
		}
	}
	return nil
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
