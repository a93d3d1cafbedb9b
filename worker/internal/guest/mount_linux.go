package guest

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/worker/internal/upper"
	"github.com/airlock/airlock/worker/internal/wire"
)

const noSpecials = unix.MS_NOSUID | unix.MS_NODEV

var ownUID, ownGID = unix.Geteuid(), unix.Getegid()

// upperDir is where an overlay's writes go.
type upperDir struct {
	mount int // its index in the layout
	dir   string
	mode  uint32 // the root's, at the start
	// baseline is nil until a part has been sent, or something has been mirrored.
	baseline *upper.Baseline
	kept     *keptMount // or nil
}

func mount(source, target, fstype string, flags uintptr, data string) error {
	if err := unix.Mount(source, target, fstype, flags, data); err != nil {
		return fmt.Errorf("mount %s on %s: %w", source, target, err)
	}
	return nil
}

func bind(source, target string) error {
	return mount(source, target, "", unix.MS_BIND|unix.MS_REC, "")
}

// makeReadOnly keeps the mount's other flags, which a user namespace may not change.
func makeReadOnly(target string) error {
	var fs unix.Statfs_t
	if err := unix.Statfs(target, &fs); err != nil {
		return fmt.Errorf("look at %s: %w", target, err)
	}
	kept := uintptr(fs.Flags) & (noSpecials | unix.MS_NOEXEC)
	return mount("", target, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|kept, "")
}

// mountAll builds the job's root at rootDir.
func (c *container) mountAll() error {
	made := false
	for i, m := range c.layout.Mounts {
		if !made && m.OnDisk() && c.kept[i] == nil {
			if err := unix.Mkdir(c.dir, 0o700); err != nil {
				return fmt.Errorf("make the job's scratch directory: %w", err)
			}
			made = true
		}
		if err := c.mountOne(i, m); err != nil {
			return fmt.Errorf("show %s: %w", m.Path, err)
		}
	}
	return nil
}

func (c *container) mountOne(i int, m wire.Mount) error {
	target, dir := path.Join(rootDir, m.Path), c.dir+"/"+strconv.Itoa(i)
	var err error
	switch m.Kind {
	case wire.Frame, wire.Memory:
		if err = mount("tmpfs", target, "tmpfs", noSpecials, c.tmpfsOptions(m)); err == nil {
			err = plant(target, m)
		}
		if err == nil && m.Kind == wire.Frame {
			err = mount("", target, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|noSpecials, "")
		}
	case wire.Disk:
		if kept := c.kept[i]; kept != nil {
			err = bind(kept.upper(), target)
		} else {
			err = errors.Join(unix.Mkdir(dir, m.Mode), plant(dir, m), bind(dir, target))
		}
	case wire.Bind:
		err = bind(m.Source, target)
	case wire.Devices:
		err = c.mountDevices(target)
	case wire.View, wire.Overlay:
		u := upperDir{mount: i, dir: dir, kept: c.kept[i]}
		if u.kept != nil {
			u.dir, u.mode, err = u.kept.upper(), u.kept.copies[0].Mode&0o7777, bind(u.kept.point(), target)
		} else {
			u.mode, err = mountOverlay(m, dir, target, c.boot.GVisor)
		}
		if m.Kind == wire.Overlay && !m.Discarded {
			c.uppers = append(c.uppers, u)
		}
	}
	if err != nil {
		return err
	}
	for _, e := range m.Entries {
		cover := coverDir
		switch {
		case e.Kind == wire.DeniedFile && c.layout.FileRights:
			cover = coverSocket // root's rights would open a file of mode 000
		case e.Kind == wire.DeniedFile:
			cover = coverFile
		case e.Kind != wire.DeniedDir:
			continue
		}
		if err := bind(cover, target+"/"+e.Path); err != nil {
			return err
		}
	}
	return nil
}

// lowersOf returns an overlay's lower directories, and makes those that are the guest's own beside dir.
func lowersOf(m wire.Mount, dir string) (lowers []string, err error) {
	if len(m.Entries) > 0 {
		if err := errors.Join(unix.Mkdir(dir+"e", 0o755), plant(dir+"e", m)); err != nil {
			return nil, err
		}
		if m.Kind == wire.View {
			if _, err := copyAttributes(dir+"e", m, "."); err != nil {
				return nil, err
			}
		}
		lowers = append(lowers, dir+"e")
	}
	if m.Delta != "" {
		lowers = append(lowers, optionSafe(m.Delta, dir+"l"))
	}
	switch {
	case m.Indirect:
		options := "userxattr,lowerdir=" + optionSafe(m.Source, dir+"h") + ":" + emptyDir
		if err := errors.Join(unix.Mkdir(dir+"s", 0o755), mount("overlay", dir+"s", "overlay", unix.MS_RDONLY, options)); err != nil {
			return nil, err
		}
		lowers = append(lowers, dir+"s")
	case m.Source != "":
		lowers = append(lowers, optionSafe(m.Source, dir+"h"))
	}
	if m.Base != "" {
		lowers = append(lowers, m.Base)
	}
	if len(lowers) == 0 || len(lowers) == 1 && m.Kind == wire.View {
		lowers = append(lowers, emptyDir)
	}
	return lowers, nil
}

// mountOverlay makes dir the upper directory, if there is to be one, and returns its mode.
func mountOverlay(m wire.Mount, dir, target string, gvisor bool) (mode uint32, err error) {
	lowers, err := lowersOf(m, dir)
	if err != nil {
		return 0, err
	}
	options := "userxattr,lowerdir=" + strings.Join(lowers, ":")
	if m.Kind == wire.View {
		return 0, mount("overlay", target, "overlay", noSpecials|unix.MS_RDONLY, options)
	}

	if err := errors.Join(unix.Mkdir(dir, 0o700), unix.Mkdir(dir+"w", 0o700)); err != nil {
		return 0, err
	}
	if mode, err = copyAttributes(dir, m, "."); err != nil {
		return 0, err
	}
	options += ",upperdir=" + dir + ",workdir=" + dir + "w"
	if !gvisor {
		// Without volatile, each unmount would sync the whole of the host's file system.
		options += ",volatile,index=off"
	}
	if len(m.Files) == 0 {
		return mode, mount("overlay", target, "overlay", noSpecials, options)
	}
	return mode, mountFiles(m, dir, target, options)
}

// mountFiles shows only some files of an overlay.
func mountFiles(m wire.Mount, dir, target, options string) error {
	if err := errors.Join(unix.Mkdir(dir+"m", 0o700), mount("overlay", dir+"m", "overlay", noSpecials, options)); err != nil {
		return err
	}
	for _, name := range m.Files {
		// A link in the held delta would be followed in the guest's own root.
		var st unix.Stat_t
		if unix.Lstat(dir+"m/"+name, &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFREG {
			return fmt.Errorf("%s is no longer a regular file", name)
		}
		if err := bind(dir+"m/"+name, target+"/"+name); err != nil {
			return err
		}
	}
	return nil
}

// optionSafe returns a name for dir that overlayfs's options can hold. gVisor
// knows no escapes there, so an odd path is reached through a link.
func optionSafe(dir, link string) string {
	if len(dir) < 1024 && !strings.ContainsAny(dir, `\:,"`) {
		return dir
	}
	_ = unix.Symlink(dir, link) // without it the mount fails
	return link
}

// mountDevices gives the job its /dev. gVisor lets an owner change modes on a
// read-only tmpfs, so there each job gets nodes of its own.
func (c *container) mountDevices(target string) error {
	if !c.boot.GVisor {
		return bind("/dev", target)
	}
	if err := mount("tmpfs", target, "tmpfs", unix.MS_NOSUID, "mode=755"); err != nil {
		return err
	}
	err := furnishDevices(target)
	for name, n := range map[string][2]uint32{"null": {1, 3}, "zero": {1, 5}, "full": {1, 7}, "random": {1, 8}, "urandom": {1, 9}, "tty": {5, 0}} {
		err = errors.Join(err, unix.Mknod(target+"/"+name, unix.S_IFCHR|0o666, int(unix.Mkdev(n[0], n[1]))))
	}
	return errors.Join(err, mount("", target, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|unix.MS_NOSUID, ""))
}

// furnishDevices makes all of a /dev but its nodes.
func furnishDevices(target string) error {
	err := errors.Join(unix.Mkdir(target+"/shm", 0o755), unix.Mkdir(target+"/pts", 0o755),
		mount("devpts", target+"/pts", "devpts", unix.MS_NOSUID|unix.MS_NOEXEC, "newinstance,ptmxmode=0666,mode=620"))
	const fd = "/proc/self/fd"
	for name, to := range map[string]string{"fd": fd, "stdin": fd + "/0", "stdout": fd + "/1", "stderr": fd + "/2", "ptmx": "pts/ptmx"} {
		err = errors.Join(err, unix.Symlink(to, target+"/"+name))
	}
	return err
}

// waysTo lists the directories that lead to entries, parents first.
func waysTo(entries []wire.Entry) (dirs []string) {
	for _, e := range entries {
		for i, c := range []byte(e.Path) {
			if c == '/' && !slices.Contains(dirs, e.Path[:i]) {
				dirs = append(dirs, e.Path[:i])
			}
		}
	}
	return dirs
}

// plant makes a mount's entries, and the directories that lead to them, in dir.
func plant(dir string, m wire.Mount) error {
	var parents []string
	for _, e := range m.Entries {
		for _, rel := range waysTo([]wire.Entry{e}) {
			if err := unix.Mkdir(dir+"/"+rel, 0o755); err == nil {
				parents = append(parents, rel)
			} else if !errors.Is(err, unix.EEXIST) {
				return fmt.Errorf("make the way to %s: %w", e.Path, err)
			}
		}
		if err := plantOne(dir+"/"+e.Path, e, m.Source != ""); err != nil && !errors.Is(err, unix.EEXIST) {
			return fmt.Errorf("make %s: %w", e.Path, err)
		}
	}
	if m.Source == "" && m.Delta == "" {
		return nil
	}
	for _, rel := range parents {
		if _, err := copyAttributes(dir+"/"+rel, m, rel); err != nil {
			return err
		}
	}
	return nil
}

// Placeholders are sockets, or hold one: git passes over a socket, and gVisor
// cannot copy one up, so it cannot move a directory that holds a denied path.
func plantOne(at string, e wire.Entry, overHost bool) error {
	switch e.Kind {
	case wire.DirPoint:
		return unix.Mkdir(at, 0o755)
	case wire.FilePoint:
		return unix.Mknod(at, unix.S_IFREG|0o644, 0)
	case wire.Link:
		return unix.Symlink(e.Target, at)
	case wire.DeniedFile:
		return unix.Mknod(at, unix.S_IFSOCK, 0)
	case wire.DeniedDir:
		if err := unix.Mkdir(at, 0o700); err != nil || !overHost {
			return err
		}
		return errors.Join(unix.Setxattr(at, "user.overlay.opaque", []byte("y"), 0), unix.Mknod(at+"/denied", unix.S_IFSOCK, 0))
	default:
		return unix.Mknod(at, unix.S_IFCHR, 0) // a whiteout
	}
}

// lowerDir returns the directory of a mount's own lower ones that shows at a path.
func lowerDir(m wire.Mount, rel string) (st unix.Stat_t, found bool) {
	for _, lower := range []string{m.Delta, m.Source} {
		if lower != "" && unix.Lstat(lower+"/"+rel, &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFDIR && (rel != "." || m.Source != "") {
			return st, true
		}
	}
	return unix.Stat_t{}, false
}

func setTimes(at string, like *unix.Stat_t) error {
	return unix.UtimesNano(at, []unix.Timespec{like.Atim, like.Mtim})
}

// copyAttributes makes the directory at look like the one that it lies over, and returns its mode.
func copyAttributes(at string, m wire.Mount, rel string) (uint32, error) {
	st, found := lowerDir(m, rel)
	switch {
	case !found && rel != ".":
		return 0o755, nil
	case !found:
		return m.Mode, unix.Chmod(at, m.Mode)
	case int(st.Uid) != ownUID || int(st.Gid) != ownGID:
		_ = unix.Chown(at, int(st.Uid), int(st.Gid)) // an unprivileged sandbox has one user only
	}
	mode := st.Mode & 0o7777
	return mode, errors.Join(unix.Chmod(at, mode), setTimes(at, &st))
}
