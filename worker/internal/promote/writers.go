//go:build linux

package promote

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
)

// A file is replaced by a rename. A program that has the old one open would go
// on writing to it, and all that it wrote would be lost.

const (
	// writerPatience is how long one transaction waits, in all, for files to be closed.
	writerPatience = 100 * time.Millisecond
	writerPause    = 10 * time.Millisecond
)

// On these file systems the server grants leases, so a refusal does not show that there is a writer.
var remoteFilesystems = []uint32{unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC}

type fileID struct {
	major, minor uint32
	ino          uint64
}

// writers finds the files that a program has open for writing, or mapped shared and writable.
type writers struct {
	waited time.Duration
	// pids has the writers that /proc shows. It is nil until a lease cannot tell.
	pids map[fileID]string
}

// below returns a file at or below p that has a writer, or "". The plan reports what cannot be read.
func (w *writers) below(in *tree.Tree, p string) string {
	var files []string
	_ = in.Walk(p, func(p string, n tree.Node) error {
		if n.Kind == tree.File {
			files = append(files, p)
		}
		return nil
	})
	return w.among(in, files)
}

// among returns the first of the files that has a writer, or "".
func (w *writers) among(in *tree.Tree, files []string) string {
	leased := make([]bool, len(files))
	if len(files) > manyFiles {
		leaseAll(in.Path("."), files, leased)
	}
	for i, p := range files {
		if !leased[i] && w.has(in, p) {
			return p
		}
	}
	return ""
}

// leaseAll notes which of the files are known to have no writer. That takes four system calls each, so every core helps.
func leaseAll(dir string, files []string, leased []bool) {
	var asking sync.WaitGroup
	for from, share := 0, len(files)/runtime.GOMAXPROCS(0)+1; from < len(files); from += share {
		asking.Go(func() {
			in, err := tree.Open(dir)
			if err != nil {
				return // each file is then asked about alone
			}
			defer in.Close()
			for i := from; in.Exists() && i < min(from+share, len(files)); i++ {
				refused, known := leaseRefused(in, files[i])
				leased[i] = known && !refused
			}
		})
	}
	asking.Wait()
}

// has reports whether the file p has a writer that does not close it soon.
func (w *writers) has(in *tree.Tree, p string) bool {
	for {
		open, known := leaseRefused(in, p)
		if !known {
			open = w.pid(in, p) != ""
		}
		if !open || w.waited >= writerPatience {
			return open
		}
		time.Sleep(writerPause)
		w.waited, w.pids = w.waited+writerPause, nil
	}
}

func (w *writers) reason(in *tree.Tree, p string) string {
	who := "a program"
	if pid := w.pid(in, p); pid != "" {
		name, _ := os.ReadFile("/proc/" + pid + "/comm") // it may have ended
		who = fmt.Sprintf("%s (process %s)", text.Line(strings.TrimSpace(string(name))), pid)
	}
	return "is open for writing in " + who + " on the host, whose later writes would be lost; stop that program first, or use another file"
}

// leaseRefused asks the kernel, which grants a read lease only on a file that no process can write to.
// It answers only the file's owner and root.
func leaseRefused(in *tree.Tree, p string) (refused, known bool) {
	fd, err := in.Descriptor(p)
	if err != nil {
		return false, errors.Is(err, fs.ErrNotExist)
	}
	defer func() { _ = unix.Close(fd) }()
	if _, err = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK); err == nil {
		// Closing would not end it if a child that is being started shares the descriptor.
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_UNLCK)
		return false, true
	}
	if n, _ := in.Lstat(p); n.Kind != tree.File {
		return false, true
	}
	var on unix.Statfs_t
	refused = errors.Is(err, unix.EAGAIN) && unix.Fstatfs(fd, &on) == nil && !slices.Contains(remoteFilesystems, uint32(on.Type))
	return refused, refused
}

// pid returns a writer of p among the processes that this user may look into, or "".
func (w *writers) pid(in *tree.Tree, p string) string {
	if w.pids == nil {
		w.pids = map[fileID]string{}
		processes, _ := filepath.Glob("/proc/[0-9]*") // the pattern is sound
		for _, process := range processes {
			for _, file := range writtenBy(process) {
				if id, ok := identify(file); ok {
					w.pids[id] = filepath.Base(process)
				}
			}
		}
	}
	id, _ := identify(in.Path(p))
	return w.pids[id]
}

// writtenBy returns paths to the files that a process can write to. It passes over what cannot be read.
func writtenBy(process string) (files []string) {
	descriptors, _ := os.ReadDir(process + "/fd")
	for _, fd := range descriptors {
		// The link has the mode that the file was opened with.
		if link, err := fd.Info(); err == nil && link.Mode()&0o200 != 0 {
			files = append(files, process+"/fd/"+fd.Name())
		}
	}
	maps, _ := os.ReadFile(process + "/maps")
	for line := range strings.Lines(string(maps)) {
		_, rest, _ := strings.Cut(line, " ")
		if _, file, ok := strings.Cut(rest, " /"); ok && rest[1] == 'w' && rest[3] == 's' {
			files = append(files, process+"/root/"+strings.TrimSuffix(file, "\n"))
		}
	}
	return files
}

func identify(file string) (fileID, bool) {
	var st unix.Statx_t
	// Another program's file may be on a server that does not answer.
	err := unix.Statx(unix.AT_FDCWD, file, unix.AT_STATX_DONT_SYNC, unix.STATX_INO, &st)
	return fileID{st.Dev_major, st.Dev_minor, st.Ino}, err == nil
}
