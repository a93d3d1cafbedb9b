package secretfiles

import (
	"slices"
	"strings"
	"sync"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/secrets"
)

// maxMade and maxMadeBytes bound the values of a Made. The latest stay.
const maxMade, maxMadeBytes = 4096, secrets.MaxFile

// Made has the values of the secret files that one job writes, former ones too. It is safe for concurrent use.
type Made struct {
	// Covers says whether a path is in a place whose secret files count.
	Covers func(path string) bool
	// Roots are searched by a Finder, even if they lie in a directory that tools fill.
	Roots []string

	mu      sync.Mutex
	values  []secrets.Value
	version int
}

// Pick returns the secret file that may have changed when the job writes at a path, or "".
func (m *Made) Pick(path string) string {
	file := secrets.FileFor(path)
	if file == "" || !m.Covers(file) {
		return ""
	}
	below := file
	for _, root := range m.Roots {
		if rest, ok := fspath.Below(file, root); ok && len(rest) < len(below) {
			below = rest
		}
	}
	if slices.ContainsFunc(strings.Split(below, "/"), func(dir string) bool { return slices.Contains(installed, dir) }) {
		return ""
	}
	return file
}

// Take adds a file's values.
func (m *Made) Take(path string, content []byte) {
	found := secrets.Values(path, content)
	m.mu.Lock()
	defer m.mu.Unlock()
	known := make(map[secrets.Value]bool, len(m.values))
	for _, v := range m.values {
		known[v] = true
	}
	if found = slices.DeleteFunc(found, func(v secrets.Value) bool { return known[v] }); len(found) == 0 {
		return
	}
	all := slices.Concat(m.values, found)
	first, room := len(all), maxMadeBytes
	for ; first > max(len(all)-maxMade, 0) && room > 0; first-- {
		room -= len(all[first-1].Text)
	}
	m.values, m.version = all[first:], m.version+1
}

// Values returns them, with a number that changes when they do. A nil Made has none.
func (m *Made) Values() (values []secrets.Value, version int) {
	if m == nil {
		return nil, 0
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.values, m.version
}
