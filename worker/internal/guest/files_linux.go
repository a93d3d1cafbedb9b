package guest

import (
	"encoding/binary"
	"encoding/gob"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/worker/internal/wire"
)

// readable is the container whose files the host may ask for. It outlasts the command, whose output the host reads later.
type readable struct {
	mu sync.Mutex
	c  *container
}

func (r *readable) set(c *container) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.c = c
}

// serve answers wire.ReadFiles.
func (r *readable) serve(stream io.ReadWriter) {
	var wanted []wire.Wanted
	if gob.NewDecoder(stream).Decode(&wanted) != nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.c == nil {
		return
	}
	out := wire.NewWriter(stream)
	r.c.inside(func() {
		for _, file := range wanted {
			out.Add(wire.Data, readIfChanged(file))
		}
	})
	_ = out.Flush() // the host sees what is missing
}

// readIfChanged must be called inside, so that it reads only what the job may.
func readIfChanged(file wire.Wanted) []byte {
	const tick = 20 * time.Millisecond // longer than that of the files' clock
	var st unix.Stat_t
	// Merely opening a pipe has effects.
	if unix.Stat(file.Path, &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil
	}
	var stamp wire.Stamp
	if time.Since(time.Unix(st.Ctim.Unix())) > tick {
		_, _ = binary.Encode(stamp[:], binary.BigEndian, []int64{int64(st.Ino), st.Size, st.Ctim.Nano()}) // they fit
		if stamp == file.Stamp {
			return nil
		}
	}
	fd, err := unix.Openat2(unix.AT_FDCWD, file.Path, &unix.OpenHow{
		Flags: unix.O_RDONLY | unix.O_NONBLOCK | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_MAGICLINKS,
	})
	if err != nil {
		return nil
	}
	f := os.NewFile(uintptr(fd), file.Path)
	defer func() { _ = f.Close() }()
	content, _ := io.ReadAll(io.LimitReader(f, int64(wire.MaxFrame-len(stamp)))) // the job could read no more
	return append(stamp[:], content...)
}
