//go:build linux

package worker

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/secrets"
	"github.com/airlock/airlock/worker/internal/changeset"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
	"github.com/airlock/airlock/worker/internal/sandbox"
	"github.com/airlock/airlock/worker/internal/session"
	"github.com/airlock/airlock/worker/internal/watch"
)

// follower shows a running job its files as a job that started now would find them: the
// host's under the session's held changes, and the session's /tmp. It gathers the paths
// that may have changed, looks at each, and has the sandbox mirror those that did.
//
// A foreground job follows only its session. The host's edits stay conflicts for it, as for any job.
type follower struct {
	w       *worker
	run     *run
	sandbox sandbox.Running
	masking *masking
	// plan has the held changes of the last pull, which began at since and renewed the census.
	plan   plan
	since  time.Time
	census *changeset.Census
	// stacked names the sets in the plan's delta, and paths has the paths of each.
	stacked []string
	paths   map[string][]string
	watches map[string]*watch.Tree // by root
	// shown is what the job was last told of each absolute path.
	shown map[string]tree.Node
	// own is what the job's own sets leave at each path that it has not been told of since.
	own map[string]changeset.Left
	// undecided has the paths of the job's own sets that are held. It sees those until they are discarded.
	undecided       map[string][]string
	clashed, missed []string

	mu sync.Mutex // guards what follows, which other jobs use too
	// databases are those that the job has opened with a write-ahead log.
	databases []string
	wanted    map[string]bool
	// theirs is what the session's other jobs have left at each path that they changed. See unseen.
	theirs map[string]changeset.Left
}

func newFollower(w *worker, s *segment, running sandbox.Running, since time.Time) *follower {
	return &follower{
		w: w, run: s.run, sandbox: running, masking: &s.recorder.masking, plan: s.plan, since: since, census: s.census, stacked: s.plan.stacked, paths: map[string][]string{},
		watches: map[string]*watch.Tree{}, shown: map[string]tree.Node{}, undecided: map[string][]string{}, wanted: map[string]bool{},
		theirs: map[string]changeset.Left{}, own: map[string]changeset.Left{},
	}
}

// lookAt names absolute paths for the next pull.
func (f *follower) lookAt(paths ...string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, p := range paths {
		f.wanted[p] = true
	}
}

// sent notes a change set of the job's own. If the set is discarded, its changes are taken out of the job's view too.
func (f *follower) sent(set string, paths []string) {
	f.mu.Lock()
	for _, p := range paths {
		delete(f.shown, p)
		delete(f.theirs, p)
	}
	f.mu.Unlock()
	left, _ := f.w.store.Left(set) // one that was not sealed leaves nothing
	maps.Copy(f.own, left)
	f.undecided[set] = paths
	f.noteDatabases(paths)
	f.census.Rebranch()
}

func (f *follower) wasShown(path string, now tree.Node) bool {
	shown, ok := f.shown[path]
	return ok && sameFile(shown, now)
}

// knows reports whether the job has seen a path as it is now. It may end before it is shown its own changes, applied.
func (f *follower) knows(path string, now tree.Node) bool {
	own, ok := f.own[path]
	return ok && sameFile(own.Node, now) || f.wasShown(path, now)
}

// sameFile leaves out what differs between a held file and the same one applied.
func sameFile(a, b tree.Node) bool {
	return a.Kind == b.Kind && a.Mode == b.Mode && (a.Kind == tree.Dir || a.Size == b.Size && a.MTime == b.MTime && a.Target == b.Target)
}

func (f *follower) pull(background bool) error {
	began := changeset.Now()
	if err := errors.Join(f.restack(background), f.settle()); err != nil {
		return err
	}
	f.watchShared()
	var census *changeset.Census
	if background {
		census = f.watchRoots()
		defer census.Close()
	}
	f.mu.Lock()
	wanted := slices.Collect(maps.Keys(f.wanted))
	clear(f.wanted)
	f.mu.Unlock()
	if err := f.mirrorAll(wanted, background); err != nil {
		f.lookAt(wanted...)
		return err
	}
	if background {
		f.since = began
		f.census.Swap(census)
	}
	return nil
}

// watchRoots returns a new census, and looks at every deletion that is in the old one only.
func (f *follower) watchRoots() *changeset.Census {
	watchAll := func() {
		for _, root := range f.plan.roots {
			f.watch(root, root)
		}
	}
	if slices.ContainsFunc(f.plan.roots, func(root string) bool { return f.watches[root] == nil }) {
		watchAll()
		f.lookAt(f.census.Gone()...) // new watches know no earlier deletion
	}
	defer watchAll()
	return f.plan.takeCensus()
}

func (f *follower) watchShared() {
	for mount, dir := range f.plan.shared() {
		f.watch(mount, dir)
	}
}

func (f *follower) watch(root, dir string) {
	if f.watches[root] == nil {
		// Git never changes an object, and the sandbox finds new ones by itself.
		f.watches[root] = watch.New(dir, f.since, func(rel string) bool {
			return strings.HasSuffix("/"+rel, "/.git/objects") || dir == root && fspath.WithinAny(path.Join(root, rel), f.plan.denied)
		})
	}
	for _, rel := range f.watches[root].Changed() {
		f.lookAt(path.Join(root, rel))
	}
}

func (f *follower) stopWatching() {
	for _, watched := range f.watches {
		watched.Close()
	}
}

// settle looks again at the paths of those of the job's own sets that are no longer held.
func (f *follower) settle() error {
	for set, paths := range f.undecided {
		j, err := f.w.lookup(f.run.command)(record.JobOf(set))
		if err != nil {
			return err
		}
		if !job.Pending(j) {
			f.lookAt(paths...)
			delete(f.undecided, set)
		}
	}
	return nil
}

// ownDelta is where the follower lays the session's held changes out. The job's mounts keep the delta that it started with.
func (f *follower) ownDelta() string { return f.plan.session.DeltaFor(f.run.name + "-now") }

// restack brings the plan's delta up to the session's chain.
func (f *follower) restack(background bool) error {
	if !job.Chained(f.plan.job) {
		return nil
	}
	var held []session.Link
	_, err := f.plan.session.Update(f.run.command, func(st *session.State) (err error) {
		held, err = f.w.prune(f.run.command, st)
		return err
	})
	want := session.Sets(held)
	grew := len(want) >= len(f.stacked) && slices.Equal(f.stacked, want[:len(f.stacked)])
	// A foreground job that built on discarded changes must fall with them.
	if err != nil || slices.Equal(want, f.stacked) || !grew && !background {
		return err
	}
	f.noteChain(want)
	if dir := f.ownDelta(); grew && f.plan.delta == dir {
		for i := len(f.stacked); i < len(want) && err == nil; i++ {
			err = f.w.store.Stack(dir, want[i])
		}
	} else {
		if !slices.Contains(f.run.deltas, dir) {
			f.run.deltas = append(f.run.deltas, dir)
		}
		err = f.w.store.Restack(dir, want...)
	}
	if err != nil {
		return fmt.Errorf("lay the session's held changes over its files: %w", err)
	}
	f.stacked, f.plan.delta, f.plan.after = want, f.ownDelta(), ""
	if len(held) > 0 {
		f.plan.after = held[len(held)-1].Job
	}
	return nil
}

// noteChain looks at the paths of each set that has joined the chain, or left it.
func (f *follower) noteChain(want []string) {
	for _, set := range slices.Concat(f.stacked, want) {
		if f.paths[set] == nil {
			f.paths[set], _ = f.w.store.Paths(set) // one that has been removed since was discarded long ago
		}
		if stays := slices.Contains(want, set); !stays || !slices.Contains(f.stacked, set) {
			f.lookAt(f.paths[set]...)
			if !stays {
				delete(f.paths, set)
			}
		}
	}
}

func (f *follower) mirrorAll(paths []string, background bool) error {
	byRoot := map[string][]string{}
	// A workspace may lie within /tmp, so the writable roots come first. An image holds all the others.
	shared := slices.Sorted(maps.Keys(f.plan.shared()))
	slices.Reverse(shared)
	roots := slices.Concat(f.plan.roots, shared)
	for _, p := range paths {
		if i := slices.IndexFunc(roots, func(root string) bool { return fspath.Within(p, root) }); i >= 0 && p != roots[i] && !f.denies(roots[i], p) {
			rest, _ := fspath.Below(p, roots[i])
			byRoot[roots[i]] = append(byRoot[roots[i]], rest[1:])
		}
	}
	for root, rels := range byRoot {
		if err := f.mirror(root, rels, background); err != nil {
			return err
		}
	}
	return nil
}

// denies also covers the denied names that have appeared below the workspace since the job started.
func (f *follower) denies(root, p string) bool {
	return slices.Contains(f.plan.roots, root) && (fspath.WithinAny(p, f.plan.denied) || f.plan.rules.Denies(p))
}

func (f *follower) mirror(root string, rels []string, overwrite bool) error {
	source := f.plan.root(root)
	updates := sandbox.Updates{Root: root, Held: source.Delta, Silent: silent, Overwrite: overwrite}
	dir, private := f.plan.shared()[root]
	if private = private && !slices.Contains(f.plan.roots, root); private {
		source, updates.Held = changeset.Root{Path: dir}, dir
		if root == imageMount {
			source = changeset.Root{Path: f.plan.image.Dir, Delta: dir}
		}
		if !session.IsOwnMount(root) {
			updates.Silent = func(s changeset.Sight) bool { return silent(s) || strings.Count(s.Path, "/") > 1 } // as compilers write
		}
	}
	sights, err := changeset.Look(source, rels)
	if err != nil {
		return err
	}
	for _, s := range sights {
		if s.Held = s.Held || private && root != imageMount; private || !f.wasShown(path.Join(root, s.Path), s.Node) {
			updates.Paths = append(updates.Paths, s)
		}
	}
	if slices.ContainsFunc(updates.Paths, func(s changeset.Sight) bool { return secrets.FileFor(s.Path) != "" }) {
		f.masking.expire()
	}
	clashed, missed, err := f.sandbox.Mirror(updates)
	if err != nil || private {
		return err
	}
	for _, s := range updates.Paths {
		f.shown[path.Join(root, s.Path)] = s.Node
		delete(f.own, path.Join(root, s.Path))
	}
	for _, rel := range missed {
		delete(f.shown, path.Join(root, rel))
	}
	if !overwrite {
		// The job keeps its own version, and the gate finds the conflict.
		for _, rel := range clashed {
			delete(f.shown, path.Join(root, rel))
		}
		clashed = nil
	}
	f.clashed, f.missed = append(f.clashed, clashed...), append(f.missed, missed...)
	return nil
}

// silent picks the changes that would cost much to copy, and that file watchers pass over.
func silent(s changeset.Sight) bool {
	return s.Size > 16<<20 || strings.Contains("/"+s.Path, "/node_modules/") || strings.Contains("/"+s.Path, "/.git/")
}

// takeNotes says where a background job's view has differed from a terminal's.
func (f *follower) takeNotes() []string {
	who := "background job " + record.JobOf(f.run.name)
	notes := slices.Concat(
		noteOn(f.clashed, who+" and something else changed %s at the same time, and the background job's change was dropped"),
		noteOn(f.missed, who+" could not be shown the change to %s; cancel it and start it again"),
	)
	f.clashed, f.missed = nil, nil
	return notes
}
