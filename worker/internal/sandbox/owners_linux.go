package sandbox

import (
	"io/fs"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"
)

// owners tells whether a writable tree holds files of another user or group: see planner.admitForeign.
//
// A small tree is read for each job. A large one is read once, and then again
// in the background, so that a job's cost does not grow with its workspace.
type owners struct {
	mu    sync.Mutex
	large map[string]*ownerScan
}

type ownerScan struct {
	done    chan struct{} // closed after the latest reading
	foreign bool
	took    time.Duration
	again   time.Time // zero while it is being read
}

const (
	smallTree = 64
	// firstScanWait bounds what the first job in a huge tree waits for the answer.
	firstScanWait = time.Second
	// quickScan is how long a reading may have taken for a job to wait for the next.
	quickScan     = 5 * time.Millisecond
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
		scan = &ownerScan{done: make(chan struct{})}
		o.large[root] = scan
		go o.read(root, scan)
	} else if !scan.again.IsZero() && time.Now().After(scan.again) {
		scan.again, scan.done = time.Time{}, make(chan struct{})
		go o.read(root, scan)
	}
	done, wait := scan.done, limit == smallTree || scan.took > 0 && scan.took < quickScan
	o.mu.Unlock()
	if wait {
		select {
		case <-done:
		case <-time.After(firstScanWait):
		}
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	return scan.foreign
}

func (o *owners) isLarge(root string) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.large[root] != nil
}

func (o *owners) read(root string, scan *ownerScan) {
	began := time.Now()
	foreign, _ := findForeign(root, 1_000_000)
	o.mu.Lock()
	defer o.mu.Unlock()
	scan.foreign, scan.took = foreign, time.Since(began)
	scan.again = began.Add(100 * scan.took) // a hundredth of a core at most
	close(scan.done)
}

// admitForeign lets the job change files of other users and groups, as far as the worker's user can.
func (p *planner) admitForeign() {
	switch {
	case !slices.ContainsFunc(p.writable, p.foreign):
	case me().uid == 0:
		p.layout.FileRights = true
	default:
		// An ordinary user's namespace maps one user and one group, and Linux copies up no file of any other.
		p.moveToGVisor("the workspace has files of another user or group")
		p.layout.OtherGroups = slices.ContainsFunc(me().groups, func(g uint32) bool { return g != me().gid })
	}
}

// findForeign looks at no more than limit entries, and says whether those were all.
func findForeign(root string, limit int) (foreign, whole bool) {
	whole = true
	_ = filepath.WalkDir(root, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil
		}
		if info, err := entry.Info(); err == nil && !me().owns(info.Sys().(*syscall.Stat_t)) {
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
