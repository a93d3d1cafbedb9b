//go:build linux

package changeset

import (
	"cmp"
	"fmt"
	"io"
	"io/fs"
	"math"
	"path"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/airlock/airlock/internal/atomicfile"
	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/text"
	airlockv1 "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
	"github.com/airlock/airlock/worker/internal/upper"
)

// Limits bound what one job may leave. Past either, reading fails with [ErrLimit].
type Limits struct {
	// Bytes bounds the content. The holes of a file over 64 MiB are free. Zero means no bound.
	Bytes int64
	// Entries bounds the paths, each file of a deleted tree among them. Zero means two million.
	Entries int
}

// budget counts against Limits.
type budget struct {
	Limits
	bytes   int64
	entries int
}

func newBudget(l Limits) budget {
	if l.Bytes <= 0 {
		l.Bytes = math.MaxInt64 / 2
	}
	if l.Entries <= 0 {
		l.Entries = 2_000_000
	}
	return budget{Limits: l}
}

func (b *budget) spend(entries int, bytes int64) error {
	if b.entries += entries; b.entries > b.Entries {
		return fmt.Errorf("%w: over %s", ErrLimit, text.Count(int64(b.Entries), "path"))
	}
	if b.bytes += bytes; b.bytes > b.Bytes {
		return fmt.Errorf("%w: over %s", ErrLimit, text.Bytes(b.Bytes))
	}
	return nil
}

// Draft is a change set being made. It is safe for concurrent use. Seal or
// Discard must end it; after that only Before and After stop working.
type Draft struct {
	store   *Store
	started int64

	mu sync.Mutex
	manifest
	budget
	views  []*view
	census *Census
	pack   pack
	// groups counts the hard link groups, and keptBytes the old content kept for diffs.
	groups    uint32
	keptBytes int64
	wiped     []string
	// ways has the last path that each FS resolved. It is cleared when the views or the records change.
	ways map[FS][]place
	// shownToJob is what Excuse was given, or nil.
	shownToJob func(path string, now tree.Node) bool
	// err is why the draft cannot be sealed.
	err error
}

// Begin starts the set of a job that started at the given time, best taken from [Now]. It does no I/O.
func (s *Store) Begin(name string, startedAt time.Time, limits Limits) *Draft {
	return &Draft{
		store: s, started: startedAt.UnixNano(), manifest: manifest{name: name}, budget: newBudget(limits),
		pack: pack{dir: filepath.Join(s.dir, tempDir)}, err: CheckName(name), ways: map[FS][]place{},
	}
}

// Watch makes a conflict of a deletion, a rename or a switch of branch since the census. Call it before Read.
func (d *Draft) Watch(c *Census) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.census = c
}

// Read adds what the job did to one root, from the stream of its upper directory. Read the workspace
// first: diffs name paths from the first root. After an error the draft cannot be sealed.
func (d *Draft) Read(root Root, stream io.Reader) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.err != nil {
		return d.err
	}
	v := d.addView(root)
	if v == nil {
		d.err = fmt.Errorf("the root %s is not absolute, or was read before", root.Path)
		return d.err
	}
	c := comparison{Draft: d, view: v, stream: upper.NewReader(stream), part: &Part{Path: v.Path}}
	if err := c.run(); err != nil {
		d.err = fmt.Errorf("read the changes to %s: %w", v.Path, err)
	}
	return d.err
}

// Show makes a root visible in Before and After, unless it is already. It does no I/O, and no Read of that root may follow.
func (d *Draft) Show(root Root) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.addView(root)
}

// addView returns nil for a root that is not absolute, or has a view.
func (d *Draft) addView(root Root) *view {
	root.Path = path.Clean(root.Path)
	if !path.IsAbs(root.Path) || slices.ContainsFunc(d.views, func(v *view) bool { return v.Path == root.Path }) {
		return nil
	}
	clear(d.ways)
	v := &view{Root: root, census: d.census.of(root.Path)}
	d.views, d.base = append(d.views, v), cmp.Or(d.base, root.Path)
	return v
}

// Empty reports whether the job changed nothing.
func (d *Draft) Empty() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.parts) == 0
}

// Size returns how many paths have been read.
func (d *Draft) Size() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.entries
}

// Changes lists the changes, root by root and depth first. Every call returns
// the same pointers, and the marks that they have at Seal are stored.
func (d *Draft) Changes() []*airlockv1.Change {
	d.mu.Lock()
	defer d.mu.Unlock()
	all := slices.Grow([]*airlockv1.Change(nil), d.entries)
	for c := range d.changes() {
		if c.handedOut() == nil {
			c.shown[c.side()] = c.wire()
		}
		all = append(all, c.handedOut())
	}
	return all
}

// Impact sums up the changes. A renamed directory counts through its files.
func (d *Draft) Impact() *airlockv1.Impact {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.impact()
}

// Wiped returns the roots in which nothing is left, though there was something.
func (d *Draft) Wiped() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.wiped)
}

// Drop takes a path, as a Change has it, out of the set with all below it, and
// reports whether it did. It cannot take a file out of a deleted directory.
func (d *Draft) Drop(file string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	for n, part := range d.parts {
		rel, _ := relative(part.Path, d.rawPath(file))
		first, ok := part.find(rel)
		if !ok || rel == "" || part.Record(tree.Parent(rel)).New.Kind != tree.Dir {
			continue
		}
		clear(d.ways)
		// What stays in a directory is no longer all on record.
		part.Record(tree.Parent(rel)).Emptied = false
		for _, r := range part.Records {
			if r.From != "" && (fspath.Within(r.From, rel) || fspath.Within(r.Path, rel)) {
				part.Record(r.From).moved, r.From = false, ""
			}
		}
		if part.Records = slices.Delete(part.Records, first, first+len(part.Below(rel))); !part.prune() {
			d.parts = slices.Delete(d.parts, n, n+1)
		}
		d.wiped = slices.DeleteFunc(d.wiped, func(root string) bool { return root == part.Path })
		return true
	}
	return false
}

// Covers returns the first of the denied paths that the set writes, deletes,
// moves, links to or redirects through a new link, or "" if there is none.
func (d *Draft) Covers(denied []string) string {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, deny := range denied {
		for _, part := range d.parts {
			if part.covers(part.Path, path.Clean(deny)) || part.covers(part.Real, path.Clean(deny)) {
				return deny
			}
		}
	}
	return ""
}

func (p *Part) covers(root, deny string) bool {
	rel, ok := relative(root, deny)
	if !ok {
		return fspath.Within(root, deny)
	}
	for _, r := range p.Below(rel) {
		if !r.Quiet || r.New.Kind != tree.Dir {
			return true
		}
	}
	for ; rel != "."; rel = tree.Parent(rel) {
		if r := p.Record(rel); r != nil && !r.Quiet && (r.moved || r.New.Kind == tree.Symlink) {
			return true
		}
	}
	return false
}

// Seal stores the set durably, in place of any of the same name, and returns its digest.
func (d *Draft) Seal() (digest string, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	defer d.end()
	if d.err != nil {
		return "", d.err
	}
	for c := range d.changes() {
		c.setMarks(c.side(), c.handedOut().GetMarks())
	}
	d.checkouts = d.findCheckouts()
	data, digest := d.encode()
	if err := d.write(data); err != nil {
		return "", fmt.Errorf("store change set %s: %w", d.name, err)
	}
	return digest, nil
}

func (d *Draft) write(manifest []byte) error {
	p := &d.pack
	spilled := p.file != nil
	p.tail = append(p.tail, manifest...)
	err := p.flush()
	if err == nil && spilled {
		// A rewind may have left bytes beyond the end.
		err = p.file.Truncate(p.size())
	}
	if err != nil {
		return err
	}
	if err, p.file = atomicfile.Commit(p.file, d.store.File(d.name), p.file.Sync()), nil; err != nil {
		return err
	}
	return atomicfile.SyncDir(filepath.Join(d.store.dir, setsDir))
}

// Discard ends the draft and frees its changes. What Seal has stored stays.
func (d *Draft) Discard() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.end()
	d.parts = nil
}

func (d *Draft) end() {
	for _, v := range d.views {
		v.close()
	}
	clear(d.ways)
	d.pack.discard()
	d.views, d.err = nil, fmt.Errorf("the draft has ended: %w", fs.ErrClosed)
}

// Excuse names the changes that the host made during the job and that the job was shown. They are no conflict.
// Call it before Read.
func (d *Draft) Excuse(shown func(path string, now tree.Node) bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.shownToJob = shown
}

// Raced reports whether the host changed a path, as a Change has it, while the job ran.
func (d *Draft) Raced(file string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.ContainsFunc(d.parts, func(part *Part) bool {
		rel, within := relative(part.Path, d.rawPath(file))
		r := part.Record(rel)
		return within && r != nil && r.Stale
	})
}
