package secretfiles

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/secrets"
)

const (
	maxRoots  = 256
	idleAfter = time.Hour
	// maxFormer bounds the values that a file is remembered to have had.
	maxFormer = 256
)

// limits bound the search of one root. The shallowest come first.
var limits = struct{ directories, files, values int }{MaxDirectories, 50_000, 100_000}

// Finder remembers the roots that it has searched. It is safe for concurrent use, and its zero value is ready.
type Finder struct {
	mu      sync.Mutex
	roots   map[string]*root
	maskers []made
}

type root struct {
	used time.Time // under Finder.mu

	mu   sync.Mutex
	tree tree
	// files also has those that are gone: their values live on in copies, in git and in a session's variables.
	files map[string]*file
}

type file struct {
	reading
	real   string // where its links lead
	values []secrets.Value
}

// use returns a root, locked and up to date.
func (f *Finder) use(path string, names []string) *root {
	key := fmt.Sprintf("%q%q", path, names)
	f.mu.Lock()
	var retired []*root
	r := f.roots[key]
	if r == nil {
		retired = f.makeRoom()
		r = &root{tree: tree{root: path, names: names}, files: map[string]*file{}}
		f.roots[key] = r
	}
	r.used = time.Now()
	f.mu.Unlock()
	release(retired)
	r.mu.Lock()
	r.tree.refresh()
	return r
}

func (f *Finder) makeRoom() (retired []*root) {
	if f.roots == nil {
		f.roots = map[string]*root{}
	}
	oldestFirst := slices.SortedFunc(maps.Keys(f.roots), func(a, b string) int { return f.roots[a].used.Compare(f.roots[b].used) })
	for _, key := range oldestFirst {
		if len(f.roots) >= maxRoots || time.Since(f.roots[key].used) > idleAfter {
			retired = append(retired, f.roots[key])
			delete(f.roots, key)
		}
	}
	return retired
}

func release(roots []*root) {
	for _, r := range roots {
		r.mu.Lock()
		r.tree.close()
		r.mu.Unlock()
	}
}

// Close gives the watches back.
func (f *Finder) Close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	release(slices.Collect(maps.Values(f.roots)))
	f.roots = nil
}

// Holding lists the directories below dir that have an entry of one of the names.
// If dir has more than MaxDirectories, the list is not complete.
func (f *Finder) Holding(dir string, names []string) (dirs []string, complete bool) {
	r := f.use(dir, names)
	defer r.mu.Unlock()
	for path, found := range r.tree.found {
		if slices.ContainsFunc(found, func(name string) bool { return slices.Contains(names, name) }) {
			dirs = append(dirs, path)
		}
	}
	slices.Sort(dirs)
	return dirs, !r.tree.truncated
}

// Values returns what the secret files at or below path hold, or have held while this process knew them.
// It reads only files whose real path is readable. The order is the same each time.
//
// If path is past a limit, the list is not complete. Each of the likely directories below it is then searched by itself.
func (f *Finder) Values(path string, readable func(path string) bool, likely ...string) (values []secrets.Value, complete bool) {
	r := f.use(path, nil)
	values, complete = r.values(readable)
	r.mu.Unlock()
	for i, dir := range likely {
		if !complete && dir != path && fspath.Within(dir, path) && slices.Index(likely, dir) == i {
			more, _ := f.Values(dir, readable)
			values = append(values, more...)
		}
	}
	return values, complete
}

func (r *root) values(readable func(string) bool) (values []secrets.Value, complete bool) {
	names := []string{r.tree.root}
	for dir, found := range r.tree.found {
		for _, name := range found {
			names = append(names, filepath.Join(dir, name))
		}
	}
	slices.SortFunc(names, func(a, b string) int { return cmp.Or(len(a)-len(b), cmp.Compare(a, b)) })
	reached, count := map[string]bool{}, 0
	for ; len(names) > 0 && len(reached) < limits.files && count < limits.values; names = names[1:] {
		if name := secrets.FileFor(names[0]); name != "" && !reached[name] && readable(name) {
			r.read(name, readable)
			if reached[name] = true; r.files[name] != nil {
				count += len(r.files[name].values)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(r.files)) {
		if known := r.files[name]; readable(name) && readable(known.real) {
			values = append(values, known.values...)
		}
	}
	// Files that are gone give way to those that are there.
	if len(r.files) > 2*limits.files || len(values) > 2*limits.values {
		maps.DeleteFunc(r.files, func(name string, _ *file) bool { return !reached[name] })
	}
	return values, len(names) == 0 && !r.tree.truncated
}

func (r *root) read(name string, readable func(string) bool) {
	known, now := r.files[name], stampOf(name)
	if known != nil && known.current(now) {
		return
	}
	real, err := filepath.EvalSymlinks(name)
	if err != nil || !readable(real) {
		return
	}
	next := &file{reading: readingAt(now), real: real, values: secrets.Values(name, content(real))}
	if known != nil && known.real == real {
		former := slices.DeleteFunc(slices.Clone(known.values), func(v secrets.Value) bool { return slices.Contains(next.values, v) })
		next.values = append(next.values, former[:min(len(former), maxFormer)]...)
	}
	r.files[name] = next
}

// content reads a small regular file. Merely opening a pipe, as password managers offer for .env, has effects.
func content(path string) []byte {
	if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() || info.Size() > secrets.MaxFile {
		return nil
	}
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer func() { _ = file.Close() }()
	data, _ := io.ReadAll(io.LimitReader(file, secrets.MaxFile)) // a job could read no more
	return data
}

// Masker returns the masker of these values. Making one costs far more than a job, so the last few are kept.
func (f *Finder) Masker(values []secrets.Value) *secrets.Masker {
	const kept = 16
	if len(values) == 0 {
		return nil
	}
	f.mu.Lock()
	at := slices.IndexFunc(f.maskers, func(m made) bool { return slices.Equal(m.values, values) })
	if at < 0 {
		build := sync.OnceValue(func() *secrets.Masker { return secrets.NewMasker(values) })
		f.maskers = append(f.maskers[max(len(f.maskers)-kept, 0):], made{values, build})
		at = len(f.maskers) - 1
	}
	masker := f.maskers[at].masker
	f.mu.Unlock()
	return masker()
}

type made struct {
	values []secrets.Value
	masker func() *secrets.Masker
}
