package sandbox

import (
	"io/fs"
	"path/filepath"
	"sync"
	"syscall"
	"time"
)

// owners tells a root worker whether a writable tree holds another user's files.
// Only then does a job keep the capabilities that root needs to change them.
//
// A small tree is read for each job. A large one is read once, and then again
// in the background, so that a job's cost does not grow with its workspace.
type owners struct {
	mu    sync.Mutex
	large map[string]*ownerScan
}

type ownerScan struct {
	first   chan struct{} // closed after the first reading
	foreign bool
	again   time.Time // zero while it is being read
}

const (
	smallTree = 64
	// firstScanWait bounds what the first job in a huge tree waits for the answer.
	firstScanWait = time.Second
	maxOwnerScans = 1024
)

func (o *owners) foreign(root string) bool {
	o.mu.Lock()
	scan := o.large[root]
	o.mu.Unlock()
	limit := smallTree
	if scan != nil {
		limit = 1
	}
	if foreign, whole := findForeign(root, limit); foreign || whole {
		return foreign
	}

	o.mu.Lock()
	if scan = o.large[root]; scan == nil {
		if len(o.large) >= maxOwnerScans || o.large == nil {
			o.large = map[string]*ownerScan{}
		}
		scan = &ownerScan{first: make(chan struct{})}
		o.large[root] = scan
		go func() {
			o.read(root, scan)
			close(scan.first)
		}()
	} else if !scan.again.IsZero() && time.Now().After(scan.again) {
		scan.again = time.Time{}
		go o.read(root, scan)
	}
	o.mu.Unlock()
	if limit == smallTree {
		select {
		case <-scan.first:
		case <-time.After(firstScanWait):
		}
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	return scan.foreign
}

func (o *owners) read(root string, scan *ownerScan) {
	began := time.Now()
	foreign, _ := findForeign(root, 1_000_000)
	o.mu.Lock()
	defer o.mu.Unlock()
	scan.foreign, scan.again = foreign, began.Add(100*time.Since(began)) // a hundredth of a core at most
}

// findForeign looks at no more than limit entries, and says whether those were all.
func findForeign(root string, limit int) (foreign, whole bool) {
	whole = true
	_ = filepath.WalkDir(root, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil
		}
		if info, err := entry.Info(); err == nil && info.Sys().(*syscall.Stat_t).Uid != 0 {
			foreign = true
		}
		if limit--; foreign || limit == 0 {
			whole = false
			return fs.SkipAll
		}
		return nil
	})
	return foreign, whole
}
