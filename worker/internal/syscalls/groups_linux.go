package syscalls

import (
	"encoding/binary"
	"os"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// answerGroups answers getgroups with the worker's groups. The job has them, but its
// user namespace maps only the first, so the kernel would call the others nogroup.
func (l *Listener) answerGroups(req *request) response {
	byKernel := response{id: req.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
	groups, err := os.Getgroups()
	if room := int(int32(req.args[0])); err != nil || room < len(groups) {
		return byKernel
	}
	memory, err := os.OpenFile("/proc/"+strconv.Itoa(int(req.pid))+"/mem", os.O_WRONLY, 0)
	if err != nil {
		return byKernel
	}
	defer func() { _ = memory.Close() }()
	// If the caller still waits, its id has not passed to another process.
	if l.ioctl(unix.SECCOMP_IOCTL_NOTIF_ID_VALID, unsafe.Pointer(&req.id)) != 0 {
		return byKernel
	}
	var list []byte
	for _, g := range groups {
		list = binary.NativeEndian.AppendUint32(list, uint32(g))
	}
	if _, err := memory.WriteAt(list, int64(req.args[1])); err != nil {
		return byKernel
	}
	return response{id: req.id, value: int64(len(groups))}
}
