//go:build linux

package promote

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// lock locks sets' roots and names, and shares the locks of the roots'
// ancestors. So nested workspaces exclude each other and unrelated ones do not.
//
// Each lock is one byte of one file, held by the open file: it works between
// goroutines, processes and NFS clients, and goes with a killed process. A job
// cannot hold one up, as it could a lock on the workspace itself.
func (p *Promoter) lock(roots []string, names ...string) (unlock func(), err error) {
	offset := func(key string) int64 {
		sum := sha256.Sum256([]byte(key))
		return int64(binary.BigEndian.Uint64(sum[:]) >> 2)
	}
	kinds := map[int64]int16{}
	for _, dir := range roots {
		for dir != path.Dir(dir) {
			dir = path.Dir(dir)
			kinds[offset(dir)] = unix.F_RDLCK
		}
	}
	for _, key := range slices.Concat(names, roots) {
		if !path.IsAbs(key) {
			key, _, _ = strings.Cut(key, roundMark) // a set and its reversals use each other's undo data
		}
		kinds[offset(key)] = unix.F_WRLCK
	}
	f, err := os.OpenFile(p.path("lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("lock the workspace: %w", err)
	}
	unlock = func() { _ = f.Close() }
	for _, at := range slices.Sorted(maps.Keys(kinds)) {
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			err = unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLKW, &unix.Flock_t{Type: kinds[at], Start: at, Len: 1})
		}
		if err != nil {
			unlock()
			return nil, fmt.Errorf("lock the workspace: %w", err)
		}
	}
	return unlock, nil
}
