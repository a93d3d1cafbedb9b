// Package memo remembers what is costly to work out, in bounded memory.
package memo

import "sync"

// Map is safe for concurrent use, and its zero value is ready.
type Map[K comparable, V any] struct {
	mu     sync.Mutex
	values map[K]V
}

// Get returns the zero value for a key that the map does not have.
func (m *Map[K, V]) Get(key K) V {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.values[key]
}

// Put sets a key's value. A map that has most keys already forgets them all first.
func (m *Map[K, V]) Put(key K, value V, most int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.values == nil || len(m.values) >= most {
		m.values = map[K]V{}
	}
	m.values[key] = value
}
