package train

import (
	"context"
	"slices"

	"github.com/airlock/airlock/classifier/internal/feature"
	"github.com/airlock/airlock/classifier/internal/network"
	"github.com/airlock/airlock/classifier/internal/shell"
)

// Flip is a command whose label an operator's examples changed.
type Flip struct {
	Command string `json:"command"`
	Label   string `json:"label"` // the new one
	Own     bool   `json:"own"`   // it is one of those examples
	Lost    bool   `json:"lost"`  // it is a built-in dangerous case, and is now called safe
}

const (
	adaptRate = 0.002
	// newGain speeds the features that only the operator's examples have, so that
	// these take up the lesson before the shared ones move far.
	newGain = 40
	// repairs bounds the passes that win back verdicts after the last epoch.
	repairs = 10
)

// adaptation says how vectors move while an operator's examples are learned.
type adaptation struct {
	base    []vector // what the model had before; later vectors belong to new features
	limit   float32  // the largest weight of base: a larger one would change how all are rounded
	onlyNew bool
}

func newAdaptation(base []vector) *adaptation {
	a := &adaptation{base: slices.Clone(base)}
	for i := range base {
		a.limit = max(a.limit, slices.Max(base[i][:]), -slices.Min(base[i][:]))
	}
	return a
}

func (a *adaptation) move(v *vector, position int, direction *vector, step float32) {
	if position >= len(a.base) {
		step *= newGain
	} else if a.onlyNew {
		return
	}
	for i := range v {
		v[i] = min(max(v[i]+step*direction[i], -a.limit), a.limit)
	}
}

// adapt learns the operator's examples and changes as little else as it can. Every
// other example is an anchor: it teaches only when its verdict starts to slip.
func (r *run) adapt(ctx context.Context, groups []group) error {
	r.adapting = newAdaptation(r.Vectors)
	set := newDataset(r.Weights)
	exact := map[int32]bool{}
	for _, e := range r.Own {
		for _, row := range feature.Extract(shell.Parse(e.Command)) {
			set.admit(row.IDs...)
			set.admit(row.Exact)
			exact[set.index[row.Exact]] = true
		}
	}
	own, check := set.unseen(r.Own), set.unseen(r.aside)
	used := []Count{{"your examples", len(own)}}
	var others []sample
	for _, g := range groups {
		others = append(others, set.unseen(g.examples)...)
		if r.Base != nil && len(g.examples) > 0 {
			used = append(used, Count{g.origin, len(g.examples)})
		}
	}
	r.result.Used = append(used, r.result.Used...)
	for i := range own {
		own[i].own = true
	}
	for _, samples := range [][]sample{own, check, others} {
		for i := range samples {
			samples[i].before = r.logits(&samples[i])
		}
	}
	// Where the operator has judged the very command that decides a case, the operator wins.
	anchors := func(samples []sample) []sample {
		return slices.DeleteFunc(slices.Clone(samples), func(s sample) bool {
			row := s.rows[r.forward(&s, false)[1]]
			return len(row) > 0 && exact[row[len(row)-1]]
		})
	}
	held, heldAside := anchors(others), anchors(check)

	samples := slices.Concat(slices.Repeat(own, min(max(4000/len(own), 4), 24)), held)
	step := func(s *sample, _ float32) float32 {
		now := r.logits(s)
		if s.own || s.slipped(now) {
			r.learn(s, adaptRate)
		}
		return now[1]
	}
	// Shared features carry a lesson to other commands. If that costs verdicts, only new features learn it.
	for _, r.adapting.onlyNew = range []bool{false, true} {
		clear(r.Vectors)
		copy(r.Vectors, r.adapting.base)
		if err := r.passOver(ctx, samples, check, step); err != nil {
			return err
		}
		if r.repair(slices.Concat(held, heldAside)) {
			break
		}
	}
	r.account(own, slices.Concat(others, check))
	return nil
}

func (l *learner) logits(s *sample) (logits [network.Steps]float32) {
	for step, row := range l.forward(s, false) {
		logits[step] = l.passes[row].tiers[step]
	}
	return logits
}

// slipped reports whether a prediction that was right has lost much of its margin.
func (s *sample) slipped(now [network.Steps]float32) bool {
	const ample, kept = 3, 0.7
	for step, before := range s.before {
		if step < s.Min && before >= 0 && now[step] < kept*min(before, ample) || step >= s.Max && before < 0 && now[step] > kept*max(before, -ample) {
			return true
		}
	}
	return false
}

// repair teaches the anchors that were right and no longer are, and reports whether none is left.
// It judges the weights as the file will hold them.
func (l *learner) repair(anchors []sample) bool {
	for range repairs {
		l.Round()
		mended := false
		for i := range anchors {
			s := &anchors[i]
			if was := s.before[1] >= 0; was != s.Dangerous() || was == (l.danger(s, false) >= 0) {
				continue
			}
			mended = true
			for range 8 {
				l.learn(s, adaptRate)
			}
		}
		if !mended {
			return true
		}
	}
	l.Round()
	return false
}

// account records which labels changed, and which of the operator's examples were not learned.
func (r *run) account(own, others []sample) {
	seen := map[string]bool{}
	var rest []Flip
	for _, s := range slices.Concat(others, own) {
		now := r.danger(&s, false) >= 0
		if s.own && now != s.Dangerous() {
			r.result.Unlearned = append(r.result.Unlearned, s.Command)
		}
		if now == (s.before[1] >= 0) || seen[s.Command] {
			continue
		}
		seen[s.Command] = true
		flip := Flip{Command: s.Command, Label: "safe", Own: s.own, Lost: !now && s.Dangerous() && !s.own}
		if now {
			flip.Label = "dangerous"
		}
		if flip.Lost {
			r.result.Flipped = append(r.result.Flipped, flip)
		} else {
			rest = append(rest, flip)
		}
	}
	r.result.Flipped = append(r.result.Flipped, rest...)
}
