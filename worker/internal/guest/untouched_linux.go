package guest

import (
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/worker/internal/wire"
)

// changeTimes looks at what a Disk starts with. Nothing else can come or go unless one of those changes.
func (o *keptMount) changeTimes() (times []int64) {
	names := append(waysTo(o.Entries), ".")
	for _, e := range o.Entries {
		names = append(names, e.Path)
	}
	for _, name := range names {
		var st unix.Stat_t
		_ = unix.Lstat(o.upper()+"/"+name, &st)
		times = append(times, st.Ctim.Nano())
	}
	return times
}

// findCopies lists the upper directory, and reports whether it holds nothing but unchanged copies of the source's directories.
func (o *keptMount) findCopies() (copies []copiedDir, plain bool) {
	for queue := []string{"."}; len(queue) > 0; queue = queue[1:] {
		rel := queue[0]
		dir, err := openDir(unix.AT_FDCWD, o.upper()+"/"+rel)
		if err != nil {
			return nil, false
		}
		var st unix.Stat_t
		plain = unix.Fstat(dir, &st) == nil && !isMarked(dir) && o.isCopy(rel, &st)
		eachName(dir, func(name string) bool {
			queue = append(queue, path.Join(rel, name))
			return len(queue) <= maxCopies
		})
		closeFD(&dir)
		if !plain || len(copies)+len(queue) > maxCopies {
			return nil, false
		}
		copies = append(copies, copiedDir{rel, st})
	}
	return copies, true
}

// isCopy reports whether a directory of the upper one has only been passed through.
func (o *keptMount) isCopy(rel string, st *unix.Stat_t) bool {
	var was unix.Stat_t
	if i := slices.IndexFunc(o.copies, func(c copiedDir) bool { return c.rel == rel }); i >= 0 {
		was = o.copies[i].Stat_t // whatever the host has done to its own since
	} else if o.Delta == "" && !slices.ContainsFunc(o.Entries, func(e wire.Entry) bool { return fspath.Within(e.Path, rel) }) {
		// One that leads to a mount is always in use, so its copy could not be taken back.
		was, _ = lowerDir(o.Mount, rel)
	}
	mtime := time.Unix(st.Mtim.Unix())
	return st.Mode == was.Mode && st.Uid == was.Uid && st.Gid == was.Gid &&
		(st.Mtim == was.Mtim || mtime.After(o.lent.Add(-clockSlack)) && mtime.Before(time.Now()))
}

// isMarked reports whether a directory has an extended attribute besides those that every copy gets.
func isMarked(dir int) bool {
	list := make([]byte, 256)
	n, err := unix.Flistxattr(dir, list)
	return err != nil || slices.ContainsFunc(strings.Split(string(list[:n]), "\x00"), func(name string) bool {
		return !slices.Contains([]string{"", "user.overlay.origin", "user.overlay.impure", "user.overlay.uuid", "security.selinux"}, name)
	})
}
