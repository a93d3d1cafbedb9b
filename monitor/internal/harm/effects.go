package harm

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/grant"
	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Grants cover a run if it would need no approval without the changes that they cover.
// Its other changes are judged by the usual checks.

// effectOfCheck has the findings that a grant can answer. A change with any other is never covered.
var effectOfCheck = map[string]string{
	pb.CheckDelete: grant.Delete, pb.CheckMassDelete: grant.Delete,
	"lost_content": grant.Overwrite, "emptied_file": grant.Overwrite, "discarded_work": grant.Overwrite,
	"runs_later": grant.RunsLater,
}

// weight says when a change needs a person: by itself, only in bulk, or only where the policy gates the medium tier.
type weight uint8

const (
	byItself weight = iota
	inBulk
	atMedium
)

// need is the effects that must all be granted to cover one change. If it has none, no grant can cover the change.
type need struct {
	*change
	kinds  []string
	weight weight
}

// effects builds the list on each call: stored, a large set's effects would take more memory than its changes.
func (n need) effects() (effects []*pb.Effect) {
	for _, kind := range n.kinds {
		effects = append(effects, &pb.Effect{Kind: kind, Path: n.Path})
		if n.OldPath != "" {
			effects = append(effects, &pb.Effect{Kind: kind, Path: n.OldPath})
		}
	}
	return effects
}

// Needs is what a run's changes need from grants.
type Needs struct {
	all  *facts
	each []need
}

// NeedsOf works out the effects of a run's changes.
func NeedsOf(j *record.Job, report *work.Report, p *policy.Policy) Needs {
	all, losses := gather(j, report, p), map[string][]*work.Loss{}
	for _, l := range report.GetLosses() {
		losses[l.Path] = append(losses[l.Path], l)
	}
	n, one := Needs{all: all, each: make([]need, 0, len(all.changes))}, *all
	for i, c := range all.changes {
		one.changes, one.losses = all.changes[i:i+1], losses[c.Path]
		n.each = append(n.each, needOf(&one))
	}
	return n
}

// needOf runs the checks on facts that have one change.
func needOf(f *facts) need {
	c := &f.changes[0]
	n := need{change: c}
	add := func(kind string) { n.kinds = append(n.kinds, kind) }
	if c.has(work.MarkSecret) {
		return n
	}
	for _, check := range checks {
		if check.traits&measures == 0 || check.run(f) == nil {
			continue
		}
		// What git's own files lose, such as a stash, lies at no path that a person could judge.
		kind := effectOfCheck[check.name]
		if kind == "" || kind != grant.RunsLater && c.has(work.MarkGitInternal) {
			return need{change: c}
		}
		add(kind)
	}
	switch deletes := c.Op == pb.OpDeleted && !c.has(work.MarkGitInternal); {
	case len(n.kinds) > 0:
	case deletes && c.Kind == pb.KindDirectory && !c.has(work.MarkDisposable):
		add(grant.Delete) // so that a tree is one effect
	case c.loss == deletedOwnFile:
		n.weight = inBulk
		add(grant.Delete)
	case deletes:
		n.weight = atMedium
		add(grant.Delete)
	case c.loss == revertedOwnEdits, c.loss == overwritten, c.loss == edit && (len(f.losses) > 0 || c.Size < c.OldSize/2):
		n.weight = inBulk
		add(grant.Overwrite)
	default:
		n.weight = atMedium
		add(grant.Write)
	}
	return n
}

// CoveredBy returns the grants that let the run's changes pass without a person, or nil.
func (n Needs) CoveredBy(grants grant.Set) (used grant.Set) {
	if len(grants) == 0 {
		return nil
	}
	rest, covered := *n.all, map[string]bool{}
	rest.changes = nil
	for _, c := range n.each {
		if by := grants.Covering(c.effects()...); by != nil {
			used, covered[c.Path] = used.With(by...), true
		} else {
			rest.changes = append(rest.changes, *c.change)
		}
	}
	rest.losses = slices.DeleteFunc(slices.Clone(rest.losses), func(l *work.Loss) bool { return covered[l.Path] })
	if used == nil || rest.policy.Gate(rest.assess().Tier) != policy.GateAuto {
		return nil
	}
	return used
}

// Offer returns the least effects with which the same changes would pass again, or nil if there are none such.
func (n Needs) Offer() []*pb.Effect {
	for _, upTo := range []weight{byItself, inBulk, atMedium} {
		effects := n.scopes(upTo)
		if len(effects) > grant.MaxEffects {
			return nil
		}
		var trial grant.Set
		for _, effect := range effects {
			trial = append(trial, &pb.Grant{Effect: effect})
		}
		if n.CoveredBy(trial) != nil {
			return effects
		}
	}
	return nil
}

// scopes widens the effects of the changes up to a weight, and leaves out those that others include. It stops once
// there are too many.
func (n Needs) scopes(upTo weight) (effects []*pb.Effect) {
	var wide []*pb.Effect
	for _, c := range n.each {
		if c.weight > upTo {
			continue
		}
		for _, effect := range c.effects() {
			effect.Path = scopeOf(effect, *c.change)
			if last := len(wide) - 1; last < 0 || wide[last].Path != effect.Path || wide[last].Kind != effect.Kind {
				wide = append(wide, effect)
			}
		}
	}
	// A directory sorts before what is in it, and an overwrite before the write that it includes.
	slices.SortFunc(wide, func(a, b *pb.Effect) int { return cmp.Or(cmp.Compare(a.Path, b.Path), cmp.Compare(a.Kind, b.Kind)) })
	for _, effect := range wide {
		included := slices.ContainsFunc(effects, func(earlier *pb.Effect) bool { return grant.Covers(earlier, effect) })
		if !included && len(effects) <= grant.MaxEffects {
			effects = append(effects, grant.OnPath(effect.Kind, effect.Path))
		}
	}
	return effects
}

// scopeOf returns the path to grant for an effect, usually its directory. A file that runs later is granted alone,
// and so is a file at the top, whose directory would be the whole workspace.
func scopeOf(effect *pb.Effect, c change) string {
	top, _, inGit := strings.Cut(effect.Path+"/", "/.git/")
	switch dir := path.Dir(effect.Path); {
	case effect.Kind == grant.RunsLater, text.RawPath(effect.Path) == c.root:
		return effect.Path
	case inGit:
		return top + "/.git/"
	case c.Kind == pb.KindDirectory:
		return effect.Path + "/"
	case text.RawPath(dir) == c.root || !fspath.Within(text.RawPath(dir), c.root):
		return effect.Path
	default:
		return dir + "/"
	}
}

// MarkMoves marks the moves of a file to a place where a grant allows deleting or overwriting it.
// Otherwise a job could move a file there, and a later one destroy it, both without review.
func MarkMoves(changes []*pb.Change, grants grant.Set) {
	for _, kind := range []string{grant.Delete, grant.Overwrite} {
		granted := func(p string) bool { return grants.Covering(&pb.Effect{Kind: kind, Path: p}) != nil }
		// The marks do not say which edited file went where.
		anyArrives := slices.ContainsFunc(changes, func(c *pb.Change) bool { return slices.Contains(c.Marks, work.MarkMovedHere) && granted(c.Path) })
		for _, c := range changes {
			renamed := c.Op == pb.OpRenamed && granted(c.Path) && !granted(c.OldPath)
			edited := anyArrives && slices.Contains(c.Marks, work.MarkMovedAway) && !granted(c.Path)
			if (renamed || edited) && !slices.Contains(c.Marks, work.MarkIntoDisposable) {
				c.Marks = append(c.Marks, work.MarkIntoDisposable)
			}
		}
	}
}
