package secretfiles

import (
	"slices"
	"sync"

	"github.com/airlock/airlock/internal/secrets"
)

// maxKept bounds the values that are kept for one place. The latest stay.
const maxKept = 10_000

// Place is an agent's work in one workspace. Values are kept by place, so that a discarded job cannot get words masked for other agents.
type Place struct{ Agent, Workspace string }

type kept struct {
	mu     sync.Mutex
	values []secrets.Value
}

// Keep remembers the values that a job wrote. Its files may be gone, while a copy or a session's variable is not.
func (f *Finder) Keep(at Place, m *Made) {
	fresh := m.values()
	if len(fresh) == 0 {
		return
	}
	k := f.kept.Get(at)
	k.mu.Lock()
	defer k.mu.Unlock()
	all := slices.Concat(slices.DeleteFunc(slices.Clone(k.values), m.has), fresh)
	first := len(all)
	for room := maxKept; first > 0 && room > 0; first-- {
		room -= count(all[first-1 : first])
	}
	k.values = slices.Clone(all[first:])
}

// Kept returns what Keep was given.
func (f *Finder) Kept(at Place) []secrets.Value {
	k := f.kept.Get(at)
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.values
}

func (m *Made) values() (all []secrets.Value) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, b := range m.batches {
		all = append(all, b.values...)
	}
	return append(all, m.fresh...)
}

func (m *Made) has(v secrets.Value) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.known[v]
}
