//go:build linux

package promote

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"pgregory.net/rapid"

	"github.com/airlock/airlock/internal/text"
	ot "github.com/airlock/airlock/worker/internal/changeset/overlaytest"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
)

func (w *world) nodes() map[string]tree.Node {
	host, err := tree.Open(w.ws)
	ot.Check(w.t, err)
	defer host.Close()
	nodes := map[string]tree.Node{}
	ot.Check(w.t, host.Walk(".", func(p string, n tree.Node) error { nodes[text.Path(host.Path(p))] = n; return nil }))
	return nodes
}

// A person works between the jobs and after them. The forecast must name a conflict just when the undo meets one, and
// else the paths that it changes.
func TestTheForecastIsWhatTheUndoDoes(t *testing.T) {
	dir := ot.Dir(t)
	rapid.Check(t, func(t *rapid.T) {
		clock, modes := int64(1e18), []int64{0o700, 0o755}
		ops := func(least int) []ot.Op { return onOverlay.opsOf(t, &clock, modes, least) }
		w := newWorld(t, dir, dir)
		plain := w.ws + "-plain"
		attempt := func(ops []ot.Op) { ot.Job{Root: plain, Plain: w.ws, Ops: ops, Direct: true}.Run(t) }
		ot.Check(t, os.Mkdir(plain, 0o755))
		attempt(ops(6))
		var requests []Request
		for i := range rapid.IntRange(1, 4).Draw(t, "jobs") {
			name := fmt.Sprint("job", i)
			job := w.start(ot.Job{Plain: plain, Ops: ops(3)})
			w.seal(name, job.read(name))
			w.apply(name)
			requests = append([]Request{{Name: name, Round: 1}}, requests...)
			if rapid.Bool().Draw(t, "a person works") {
				attempt(ops(1)[:1])
			}
		}
		before, now := w.nodes(), w.look()
		forecast, err := w.ForecastUndo(requests)
		ot.Check(t, err)
		ot.Equal(t, "after the forecast", w.look(), now)
		_, err = w.UndoAll(requests)
		if conflict := errors.As(err, new(*ConflictError)); conflict != (len(forecast.Conflicts) > 0) || err != nil && !conflict {
			t.Fatalf("the forecast has the conflicts %v, and the undo %v", forecast.Conflicts, err)
		} else if conflict {
			return
		}
		for _, change := range forecast.Changes {
			before[change.Path] = change.To
		}
		after := w.nodes()
		for _, side := range []map[string]tree.Node{before, after} {
			for path := range side {
				if !sameNode(before[path], after[path]) {
					t.Fatalf("%s was forecast as %+v, and is %+v", path, before[path], after[path])
				}
			}
		}
	})
}
