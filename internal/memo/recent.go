package memo

import (
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	maxRecent = 256
	idleAfter = time.Hour
)

// Recent keeps a value for each of the keys that were used lately. It is safe for concurrent use, and its zero value is ready.
type Recent[K comparable, V any] struct {
	// Release, if set, gets each value that is forgotten. Earlier callers may still hold it.
	Release func(*V)

	mu     sync.Mutex
	values map[K]*used[V]
}

type used[V any] struct {
	value V
	at    time.Time
}

// Get returns a key's value, which starts as the zero value.
func (r *Recent[K, V]) Get(key K) *V {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.values[key] == nil {
		r.makeRoom()
		r.values[key] = &used[V]{}
	}
	r.values[key].at = time.Now()
	return &r.values[key].value
}

func (r *Recent[K, V]) makeRoom() {
	if r.values == nil {
		r.values = map[K]*used[V]{}
	}
	for _, key := range slices.SortedFunc(maps.Keys(r.values), func(a, b K) int { return r.values[a].at.Compare(r.values[b].at) }) {
		if old := r.values[key]; len(r.values) >= maxRecent || time.Since(old.at) > idleAfter {
			delete(r.values, key)
			if r.Release != nil {
				go r.Release(&old.value) // it may wait for those callers
			}
		}
	}
}
