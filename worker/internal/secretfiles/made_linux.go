package secretfiles

import (
	"slices"
	"sync"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/secrets"
	"github.com/airlock/airlock/worker/internal/dirindex"
)

// Made has the values of the secret files that one job writes, former ones too. It is safe for concurrent use.
type Made struct {
	// Covers says whether a path is in a place whose secret files count.
	Covers func(path string) bool
	// Roots are searched by a Finder, even if they lie in a directory that tools fill.
	Roots []string

	mu    sync.Mutex
	known map[secrets.Value]bool
	total int
	// fresh are the values that no batch has yet, and masker joins the batches.
	fresh   []secrets.Value
	batches []batch
	masker  *secrets.Masker
}

type batch struct {
	values []secrets.Value
	masker *secrets.Masker
}

// Pick returns the secret file that may have changed when the job writes at a path, or "".
func (m *Made) Pick(path string) string {
	file := secrets.FileFor(path)
	if file == "" || !m.Covers(file) {
		return ""
	}
	innermost := "/"
	for _, root := range m.Roots {
		if len(root) > len(innermost) && fspath.Within(file, root) {
			innermost = root
		}
	}
	if dirindex.Installed(innermost, file) {
		return ""
	}
	return file
}

// Take adds a file's values.
func (m *Made) Take(path string, content []byte) {
	found := secrets.Values(path, content)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.known == nil {
		m.known = map[secrets.Value]bool{}
	}
	found = slices.DeleteFunc(found, func(v secrets.Value) bool { return m.known[v] })
	if m.total += count(found); m.total > limits.values {
		return
	}
	for _, v := range found {
		m.known[v], m.fresh = true, append(m.fresh, v)
	}
}

// Masker returns the same masker for as long as the values are the same. An error names the limit that the job has
// passed: the masker then lacks some values. A nil Made has none.
func (m *Made) Masker() (*secrets.Masker, error) {
	if m == nil {
		return nil, nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if values := m.fresh; len(values) > 0 {
		// Each batch is at least twice the next, so they are few, and no value is prepared often.
		for last := len(m.batches) - 1; last >= 0 && len(m.batches[last].values) < 2*len(values); last-- {
			values, m.batches = append(m.batches[last].values, values...), m.batches[:last]
		}
		m.fresh, m.batches, m.masker = nil, append(m.batches, batch{values, secrets.NewMasker(values)}), nil
		for _, b := range m.batches {
			m.masker = m.masker.With(b.masker)
		}
	}
	if m.total > limits.values {
		return m.masker, tooManyValues()
	}
	return m.masker, nil
}
