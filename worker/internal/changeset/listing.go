//go:build linux

package changeset

import (
	"os"
	"slices"
	"time"

	airlockv1 "github.com/airlock/airlock/proto/airlock/v1"
)

// listingKept is how long a decoded set waits for the request for its next page.
const listingKept = 10 * time.Second

// listing is the set last paged through. Without it each page would decode the whole set.
type listing struct {
	file    os.FileInfo
	changes []change
	expiry  *time.Timer
}

// Changes returns up to limit of a sealed set's changes from offset on, and
// how many it has in all. A limit of zero or less means all.
func (s *Store) Changes(name string, offset, limit int) (page []*airlockv1.Change, total int, err error) {
	all := s.recall(name)
	if all == nil {
		set, err := s.Load(name)
		if err != nil {
			return nil, 0, err
		}
		defer set.Close()
		all = slices.Collect(set.changes())
		if file, err := set.file.Stat(); err == nil && limit > 0 && len(all) > limit {
			s.keep(&listing{file: file, changes: all})
		}
	}
	rest := all[min(max(offset, 0), len(all)):]
	if limit > 0 {
		rest = rest[:min(limit, len(rest))]
	}
	for _, c := range rest {
		page = append(page, c.wire())
	}
	return page, len(all), nil
}

// recall returns the kept changes if they are of the file that now has this name.
func (s *Store) recall(name string) []change {
	path, err := s.path(setsDir, name)
	if err != nil {
		return nil
	}
	file, err := os.Stat(path)
	l := s.listed.Load()
	if err != nil || l == nil || !os.SameFile(file, l.file) || !file.ModTime().Equal(l.file.ModTime()) {
		return nil
	}
	l.expiry.Reset(listingKept)
	return l.changes
}

func (s *Store) keep(l *listing) {
	l.expiry = time.AfterFunc(listingKept, func() { s.listed.CompareAndSwap(l, nil) })
	if old := s.listed.Swap(l); old != nil {
		old.expiry.Stop()
	}
}
