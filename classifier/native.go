package classifier

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/airlock/airlock/classifier/internal/feature"
	"github.com/airlock/airlock/classifier/internal/infer"
	"github.com/airlock/airlock/classifier/internal/lexicon"
	"github.com/airlock/airlock/classifier/internal/network"
	"github.com/airlock/airlock/classifier/internal/shell"
)

// native is a model from Train.
type native struct {
	session  *infer.Session
	index    network.Index
	name     string
	revision lexicon.Revision
}

// loadNative prepares a model and runs it once, so that one which cannot run is never installed.
func loadNative(file *network.File, data []byte, device string) (*native, error) {
	session, err := infer.New(data, device)
	if err != nil {
		return nil, err
	}
	m := &native{session: session, name: file.Version, revision: file.Revision}
	if err := m.run([]int32{0, int32(len(file.Features))}, 2, make([]float32, network.Outputs)); err != nil {
		session.Close()
		return nil, err
	}
	m.index = network.NewIndex(file.Features)
	return m, nil
}

func (m *native) version() string { return m.name }

func (m *native) Close() { m.session.Close() }

func (m *native) judge(work []*item) {
	for _, it := range work {
		it.survive(func() { m.extract(it) })
	}
	scores, err := m.score(work)
	for _, it := range work {
		switch n := len(it.rows) * network.Outputs; {
		case err != nil:
			it.verdict = failed(err.Error())
		case it.script.Refused == "":
			it.verdict, scores = decide(it, scores[:n]), scores[n:]
		}
	}
}

// extract reads a command as the model was trained to. The commands found in it and
// its opacity stay those of the latest revision, so that no policy depends on the model.
func (m *native) extract(it *item) {
	if m.revision != it.script.Revision {
		older := shell.ParseAs(it.command, m.revision)
		it.script.Revision, it.script.Units, it.script.Refused = older.Revision, older.Units, older.Refused
		it.script.Opaque = cmp.Or(it.script.Opaque, older.Refused)
	}
	if it.script.Refused == "" {
		it.rows = feature.Extract(it.script)
	}
}

func (m *native) score(work []*item) ([]float32, error) {
	const maxCells = 1 << 16 // bounds the memory of one run
	var known []int32
	ends := []int{0}
	for _, it := range work {
		for _, row := range it.rows {
			known = m.index.Append(known, row)
			ends = append(ends, len(known))
		}
	}
	rows := len(ends) - 1
	scores := make([]float32, rows*network.Outputs)
	for from, to := 0, 0; from < rows; from = to {
		width := 1
		for ; to < rows; to++ {
			wider := max(width, ends[to+1]-ends[to])
			if to > from && wider*(to+1-from) > maxCells {
				break
			}
			width = wider
		}
		padded := make([]int32, (to-from)*width)
		for r := from; r < to; r++ {
			copy(padded[(r-from)*width:], known[ends[r]:ends[r+1]])
		}
		if err := m.run(padded, width, scores[from*network.Outputs:to*network.Outputs]); err != nil {
			return nil, err
		}
	}
	return scores, nil
}

func (m *native) run(features []int32, width int, scores []float32) error {
	if err := m.session.Run(features, width, scores); err != nil {
		return fmt.Errorf("the model failed: %w", err)
	}
	if slices.ContainsFunc(scores, func(s float32) bool { return math.IsNaN(float64(s)) }) {
		return errors.New("the model gave a score that is not a number")
	}
	return nil
}
