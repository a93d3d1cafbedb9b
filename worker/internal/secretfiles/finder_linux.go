package secretfiles

import (
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/internal/memo"
	"github.com/airlock/airlock/internal/secrets"
	"github.com/airlock/airlock/worker/internal/dirindex"
)

// maxFormer bounds the values that a file is remembered to have had.
const maxFormer = 256

// limits bound what one root holds, and what one job writes.
var limits = struct{ files, values int }{50_000, 100_000}

// count counts a long value as several, since that is what masking it costs.
func count(values []secrets.Value) (n int) {
	for _, v := range values {
		n += (len(v.Text) + 63) / 64
	}
	return n
}

func tooManyValues() error { return fmt.Errorf("over %d values in secret files", limits.values) }

// Finder remembers the files that it has read. It is safe for concurrent use, and its zero value is ready.
type Finder struct {
	roots memo.Recent[string, root]
	kept  memo.Recent[Place, kept]

	mu      sync.Mutex
	maskers []made
}

type root struct {
	mu sync.Mutex
	// files also has those that are gone: their values live on in copies, in git and in a session's variables.
	files map[string]*file
}

type file struct {
	stamp  dirindex.Stamp
	real   string // where its links lead
	values []secrets.Value
	// present counts its values without the former ones.
	present int
}

// Values returns what the secret files at or below path hold, or have held while this process knew them.
// It reads only files whose real path is readable, and enters only readable directories. The order is the same each time.
// An error names the limit that path is past.
func (f *Finder) Values(path string, readable func(path string) bool) (values []secrets.Value, err error) {
	names, complete := dirindex.Find(path, dirindex.Query{
		Enter: func(dir string) bool { return !dirindex.Installed(path, dir) && readable(dir) },
		Key:   "secret files", Wants: func(name string) bool { return secrets.FileFor(name) != "" },
	})
	if !complete {
		return nil, fmt.Errorf("over %d directories", dirindex.MaxDirectories)
	}
	r := f.roots.Get(path)
	r.mu.Lock()
	defer r.mu.Unlock()
	present, err := r.readAll(append(names, path), readable)
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(r.files)) {
		if known := r.files[name]; readable(name) && readable(known.real) {
			values = append(values, known.values...)
		}
	}
	// Files that are gone give way to those that are there.
	if len(r.files) > 2*limits.files || count(values) > 2*limits.values {
		maps.DeleteFunc(r.files, func(name string, _ *file) bool { return !present[name] })
	}
	return values, nil
}

func (r *root) readAll(names []string, readable func(string) bool) (present map[string]bool, _ error) {
	if r.files == nil {
		r.files = map[string]*file{}
	}
	present, total := map[string]bool{}, 0
	for _, name := range names {
		if name = secrets.FileFor(name); name == "" || present[name] || !readable(name) {
			continue
		}
		r.read(name, readable)
		if present[name] = true; r.files[name] != nil {
			total += r.files[name].present
		}
		if len(present) > limits.files {
			return nil, fmt.Errorf("over %d secret files", limits.files)
		} else if total > limits.values {
			return nil, tooManyValues()
		}
	}
	return present, nil
}

func (r *root) read(name string, readable func(string) bool) {
	known, now := r.files[name], dirindex.StampOf(name)
	if known != nil && known.stamp.Holds(now) {
		return
	}
	real, err := filepath.EvalSymlinks(name)
	if err != nil || !readable(real) {
		return
	}
	next := &file{stamp: now, real: real, values: secrets.Values(name, content(real))}
	if next.present = count(next.values); known != nil && known.real == real {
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
