package sandbox

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/worker/internal/wire"
)

const hostname = "airlock"

// commandRoom is the guest's argument: see wire.MaxCommand.
var commandRoom = strings.Repeat("-", wire.MaxCommand)

// guestCapabilities are the guest's, within its user namespace or its gVisor kernel.
var guestCapabilities = []string{
	"CAP_SYS_ADMIN", "CAP_SYS_CHROOT", "CAP_SYS_PTRACE", "CAP_SETPCAP", "CAP_KILL", "CAP_MKNOD",
	"CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_FSETID", "CAP_NET_BIND_SERVICE", "CAP_NET_ADMIN",
}

// binds lists the read-only mounts of the guest's view, as pairs of the host's path and the guest's.
func (b *sandbox) binds() [][2]string {
	binds := [][2]string{{b.manager.config.Guest, wire.GuestPath}}
	if b.spec.StateDir != "" {
		binds = append(binds, [2]string{b.spec.StateDir, wire.StateDir})
	}
	for i, s := range b.sources {
		binds = append(binds, [2]string{s.path, sourcePath(i)})
	}
	return binds
}

func (b *sandbox) bwrapCommand() (*exec.Cmd, error) {
	if b.manager.config.Bwrap == "" {
		return nil, errors.New("bubblewrap is not installed; run airlock setup")
	}
	args := []string{
		"--unshare-ipc", "--unshare-pid", "--unshare-net", "--unshare-uts", "--unshare-cgroup-try", "--hostname", hostname,
		"--as-pid-1", "--die-with-parent", "--new-session", "--cap-drop", "ALL",
	}
	attr := &syscall.SysProcAttr{}
	if os.Geteuid() == 0 {
		// bubblewrap would map root alone, and an overlay cannot copy up a file whose owner is not mapped.
		var errUID, errGID error
		attr.UidMappings, errUID = allIDs("/proc/self/uid_map")
		attr.GidMappings, errGID = allIDs("/proc/self/gid_map")
		if err := errors.Join(errUID, errGID); err != nil {
			return nil, err
		}
		attr.Cloneflags = syscall.CLONE_NEWUSER
	} else {
		args = append(args, "--unshare-user")
	}
	for _, c := range append(slices.Clip(guestCapabilities), "CAP_SYS_NICE") {
		args = append(args, "--cap-add", c)
	}
	for _, bind := range b.binds() {
		args = append(args, "--ro-bind", bind[0], bind[1])
	}
	// With --dev, bubblewrap would put an ordinary user in a second user namespace, which has no rights over the first's mounts.
	args = append(args, "--tmpfs", "/dev")
	for _, name := range []string{"null", "zero", "full", "random", "urandom", "tty"} {
		args = append(args, "--dev-bind", "/dev/"+name, "/dev/"+name)
	}
	args = append(args, "--bind", b.dir+"/scratch", wire.ScratchDir, "--dir", wire.WorkDir, "--proc", "/proc", "--chdir", "/", wire.GuestPath, commandRoom)
	cmd := exec.Command(b.manager.config.Bwrap, args...)
	cmd.SysProcAttr = attr
	return cmd, nil
}

// allIDs maps every id that the worker has to itself.
func allIDs(file string) ([]syscall.SysProcIDMap, error) {
	table, err := os.ReadFile(file)
	if err != nil {
		return nil, fmt.Errorf("read the worker's own ids: %w", err)
	}
	var ids []syscall.SysProcIDMap
	for line := range strings.Lines(string(table)) {
		var first, outer, count int
		if _, err := fmt.Sscan(line, &first, &outer, &count); err != nil {
			return nil, fmt.Errorf("read %s: %w", file, err)
		}
		ids = append(ids, syscall.SysProcIDMap{ContainerID: first, HostID: first, Size: count})
	}
	return ids, nil
}

// diskSlack lets a job pass its disk limit, and so be seen to, before writes fail.
const diskSlack = 4 << 20

func (b *sandbox) runscCommand(traceFlags []string) (*exec.Cmd, error) {
	if b.manager.config.Runsc == "" {
		return nil, errors.New("gVisor is not installed; run airlock setup")
	}
	size := int64(1) << 46
	if b.spec.Disk > 0 {
		size = min(size, b.spec.Disk) + diskSlack
	}
	scratch := []string{"rw", "size=" + strconv.FormatInt(size, 10)}
	capabilities := append(slices.Clip(guestCapabilities), "CAP_SETGID")
	user := specs.User{UID: me().uid, GID: me().gid, AdditionalGids: me().groups}
	if b.spec.Image.Dir != "" {
		capabilities, user = append(capabilities, "CAP_SETUID"), specs.User{UID: b.spec.Image.UID, GID: b.spec.Image.GID}
	}
	spec := specs.Spec{
		Version:  specs.Version,
		Hostname: hostname,
		Root:     &specs.Root{Path: "rootfs", Readonly: true},
		Process: &specs.Process{
			Args: []string{wire.GuestPath, commandRoom}, Cwd: "/",
			User: user,
			Capabilities: &specs.LinuxCapabilities{
				Bounding: capabilities, Effective: capabilities, Permitted: capabilities, Inheritable: capabilities, Ambient: capabilities,
			},
			Rlimits: []specs.POSIXRlimit{{Type: "RLIMIT_NOFILE", Soft: 65536, Hard: 65536}},
		},
		Mounts: []specs.Mount{
			{Destination: "/proc", Type: "proc", Source: "proc"},
			{Destination: wire.ScratchDir, Type: "bind", Source: b.dir + "/scratch", Options: scratch},
		},
		// These make the scratch directory a tmpfs whose pages lie in a file on the host's disk.
		Annotations: map[string]string{
			"dev.gvisor.spec.mount.scratch.source":  b.dir + "/scratch",
			"dev.gvisor.spec.mount.scratch.type":    "tmpfs",
			"dev.gvisor.spec.mount.scratch.share":   "container",
			"dev.gvisor.spec.mount.scratch.options": strings.Join(scratch, ","),
		},
		Linux: &specs.Linux{Namespaces: []specs.LinuxNamespace{
			{Type: specs.PIDNamespace}, {Type: specs.MountNamespace}, {Type: specs.IPCNamespace},
			{Type: specs.UTSNamespace}, {Type: specs.NetworkNamespace},
		}},
	}
	for _, bind := range b.binds() {
		spec.Mounts = append(spec.Mounts, specs.Mount{Destination: bind[1], Type: "bind", Source: bind[0], Options: []string{"rbind", "ro"}})
	}
	if me().uid == 0 && user.UID != 0 {
		// This is mapIDs for root, whose jobs must reach other users' files too.
		uids, errUID := allIDs("/proc/self/uid_map")
		gids, errGID := allIDs("/proc/self/gid_map")
		if err := errors.Join(errUID, errGID); err != nil {
			return nil, err
		}
		spec.Linux.Namespaces = append(spec.Linux.Namespaces, specs.LinuxNamespace{Type: specs.UserNamespace})
		spec.Linux.UIDMappings, spec.Linux.GIDMappings = swapIDs(uids, 0, user.UID), swapIDs(gids, me().gid, user.GID)
	}
	config, err := json.Marshal(spec)
	if err == nil {
		err = errors.Join(os.MkdirAll(b.dir+"/rootfs"+wire.WorkDir, 0o755), os.WriteFile(filepath.Join(b.dir, "config.json"), config, 0o600))
	}
	if err != nil {
		return nil, fmt.Errorf("write gVisor's bundle: %w", err)
	}
	args := append([]string{
		"--root=" + b.dir + "/state", "--platform=systrap", "--network=none", "--overlay2=none", "--ignore-cgroups",
		"--host-uds=none", "--host-fifo=none", "--host-settings=ignore", "--signal-unkillable-policy=linux",
		"--gofer-network-namespace=new", // the shared one would leave a mount on the host
	}, traceFlags...)
	if !b.spin.spins {
		args = append(args, "--systrap-disable-fast-path")
	}
	if os.Geteuid() != 0 {
		args = append(args, "--rootless")
	}
	cmd := exec.Command(b.manager.config.Runsc, append(args, "run", "--bundle", b.dir, b.id)...)
	cmd.SysProcAttr = mapIDs(user)
	return cmd, nil
}

// mapIDs starts an ordinary user's runsc in a user namespace in which the user has the job's ids.
// Left to make its own, runsc would show the user's files as root's.
func mapIDs(job specs.User) *syscall.SysProcAttr {
	uid, gid := os.Geteuid(), os.Getegid()
	if uid == 0 {
		return &syscall.SysProcAttr{}
	}
	return &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: int(job.UID), HostID: uid, Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: int(job.GID), HostID: gid, Size: 1}},
		AmbientCaps: []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_SYS_CHROOT, unix.CAP_SETUID, unix.CAP_SETGID},
	}
}

// swapIDs changes a map of ids to themselves, so that each of two stands for the other.
func swapIDs(all []syscall.SysProcIDMap, a, b uint32) (ids []specs.LinuxIDMapping) {
	add := func(inside, host, size uint32) {
		if size > 0 {
			ids = append(ids, specs.LinuxIDMapping{ContainerID: inside, HostID: host, Size: size})
		}
	}
	for _, span := range all {
		from, end := uint32(span.HostID), uint32(span.HostID+span.Size)
		for _, id := range []uint32{min(a, b), max(a, b)} {
			if from <= id && id < end {
				add(from, from, id-from)
				add(a+b-id, id, 1)
				from = id + 1
			}
		}
		add(from, from, end-from)
	}
	return ids
}

// removeControlSocket removes the socket that a killed runsc leaves outside its
// directory, where that directory's path is too long for a socket.
func removeControlSocket(id string) {
	for _, dir := range []string{"/var/run", "/run", "/tmp"} {
		_ = os.Remove(dir + "/runsc-" + id + ".sock")
	}
}
