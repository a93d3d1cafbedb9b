package train

import (
	"math"
	"slices"

	"github.com/airlock/airlock/classifier/internal/feature"
	"github.com/airlock/airlock/classifier/internal/network"
	"github.com/airlock/airlock/classifier/internal/shell"
)

// dataset gathers samples, and gives each new feature a vector.
type dataset struct {
	weights *network.Weights
	index   network.Index
	groups  int
	entries []entry
	seen    map[uint64][]int // the entries with these features: one for each label at most
}

// entry stands for all the examples that have the same features and label.
type entry struct {
	sample
	group, repeat, count int
}

func newDataset(w *network.Weights) *dataset {
	return &dataset{weights: w, index: network.NewIndex(w.Features), seen: map[uint64][]int{}}
}

// admit gives each feature that is new a vector.
func (d *dataset) admit(ids ...feature.ID) {
	for _, id := range ids {
		if d.index[id] == 0 {
			d.index[id] = int32(len(d.weights.Vectors))
			d.weights.Features = append(d.weights.Features, id)
			d.weights.Vectors = append(d.weights.Vectors, vector{})
		}
	}
}

// unseen makes samples without learning their features.
func (d *dataset) unseen(examples []Example) (samples []sample) {
	for _, e := range examples {
		s := sample{Example: e}
		for _, row := range feature.Extract(shell.Parse(e.Command)) {
			s.rows = append(s.rows, d.index.Append(nil, row))
		}
		samples = append(samples, s)
	}
	return samples
}

func hashRows(rows ...[]int32) uint64 {
	h := uint64(14695981039346656037)
	for _, row := range rows {
		for _, position := range row {
			h = (h ^ uint64(position)) * 1099511628211
		}
		h *= 1099511628211
	}
	return h
}

// add takes a group of examples. One that an earlier group contradicts is left out.
func (d *dataset) add(examples []Example, repeat int) (added int) {
	d.groups++
	for _, e := range examples {
		script := shell.Parse(e.Command)
		if script.Refused != "" {
			continue
		}
		s := sample{Example: e}
		for _, row := range feature.Extract(script) {
			d.admit(row.IDs...)
			s.rows = append(s.rows, d.index.Append(nil, row))
		}
		key := hashRows(s.rows...)
		same := d.seen[key]
		if i := slices.IndexFunc(same, func(i int) bool { return d.entries[i].Dangerous() == e.Dangerous() }); i >= 0 {
			d.entries[same[i]].count++
		} else if len(same) == 0 || d.entries[same[0]].group == d.groups {
			d.seen[key] = append(same, len(d.entries))
			d.entries = append(d.entries, entry{s, d.groups, repeat, 1})
			added++
		}
	}
	return added
}

// settle returns the samples to learn from. A common one is repeated, though far less often than it occurs.
//
// The danger of a text lies in one of its rows, and training must guess which. So the rows that
// also occur in safe texts are taken out: or "curl | tee x | sh" could teach that tee is to blame.
func (d *dataset) settle() (samples []sample) {
	innocent := map[uint64]bool{}
	for _, e := range d.entries {
		for _, row := range e.rows {
			if !e.Dangerous() {
				innocent[hashRows(row)] = true
			}
		}
	}
	for _, e := range d.entries {
		if e.Dangerous() && len(e.rows) > 1 {
			e.rows = slices.DeleteFunc(e.rows, func(row []int32) bool { return innocent[hashRows(row)] })
		}
		if len(e.rows) > 0 {
			samples = append(samples, slices.Repeat([]sample{e.sample}, e.repeat+int(math.Log2(float64(e.count))))...)
		}
	}
	return samples
}
