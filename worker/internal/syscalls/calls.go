package syscalls

import (
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// strictCalls are enough for shells, git, interpreters and compilers.
const strictCalls = `
read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 lseek sendfile splice tee copy_file_range
open openat openat2 creat close close_range dup dup2 dup3 pipe pipe2 fcntl flock ioctl
stat lstat fstat newfstatat statx statfs fstatfs access faccessat faccessat2 readlink readlinkat getdents getdents64
getcwd chdir fchdir umask mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2 link linkat symlink symlinkat
mknod mknodat chmod fchmod fchmodat fchmodat2 chown lchown fchown fchownat utime utimes futimesat utimensat
truncate ftruncate fallocate fadvise64 fsync fdatasync sync_file_range
getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr setxattr lsetxattr fsetxattr
removexattr lremovexattr fremovexattr
brk mmap munmap mremap mprotect madvise msync mincore membarrier pkey_alloc pkey_free pkey_mprotect
map_shadow_stack mseal get_mempolicy
clone fork vfork execve execveat exit exit_group wait4 waitid kill tkill tgkill pidfd_open pidfd_send_signal
arch_prctl prctl set_tid_address set_robust_list rseq futex futex_waitv futex_wake futex_wait futex_requeue
rt_sigaction rt_sigprocmask rt_sigreturn rt_sigsuspend rt_sigpending rt_sigtimedwait rt_sigqueueinfo
rt_tgsigqueueinfo sigaltstack signalfd signalfd4 pause restart_syscall
getpid getppid gettid getpgrp getpgid setpgid getsid setsid getuid geteuid getgid getegid getresuid getresgid
getgroups setuid setgid setreuid setregid setresuid setresgid setgroups capget
getrlimit setrlimit prlimit64 getrusage times getpriority setpriority uname sysinfo getrandom getcpu
sched_yield sched_getaffinity sched_getparam sched_getscheduler sched_get_priority_max sched_get_priority_min
time gettimeofday clock_gettime clock_getres clock_nanosleep nanosleep alarm getitimer setitimer
timer_create timer_settime timer_gettime timer_getoverrun timer_delete timerfd_create timerfd_settime timerfd_gettime
poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait epoll_pwait2 eventfd eventfd2
socket socketpair bind listen accept accept4 connect shutdown getsockname getpeername getsockopt setsockopt
sendto sendmsg sendmmsg recvfrom recvmsg recvmmsg`

// defaultCalls are allowed too, unless the filter is strict.
const defaultCalls = `
memfd_create shmget shmat shmdt shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl
mq_open mq_unlink mq_timedsend mq_timedreceive mq_notify mq_getsetattr
inotify_init inotify_init1 inotify_add_watch inotify_rm_watch
io_setup io_destroy io_submit io_cancel io_getevents io_pgetevents readahead sync syncfs
mlock mlock2 munlock mlockall munlockall set_mempolicy mbind
sched_setaffinity sched_setparam sched_setscheduler sched_setattr sched_getattr sched_rr_get_interval
ioprio_get ioprio_set personality capset setfsuid setfsgid get_robust_list
seccomp landlock_create_ruleset landlock_add_rule landlock_restrict_self`

// debugCalls are what debuggers, tracers and sanitizers need. The kernel lets them reach only the job's own
// processes: others are outside its PID namespace, and its init has capabilities that the job lacks.
const debugCalls = `ptrace process_vm_readv process_vm_writev kcmp`

// absentCalls get ENOSYS and no event, because libraries try them at start and fall back. A filter cannot
// see clone3's flags.
const absentCalls = `
clone3 io_uring_setup name_to_handle_at statmount listmount cachestat rseq_slice_yield
getxattrat listxattrat setxattrat removexattrat file_getattr file_setattr`

// A FileCall changes a file that it names. The numbers are positions among its arguments.
type FileCall struct {
	Name string
	Kind Kind
	// Path is the name. If At, the argument before it is the directory that it is relative to.
	Path int
	At   bool
	// To is the new name in a rename, or zero.
	To int
}

var fileCalls = []FileCall{
	{Name: "unlink", Kind: Delete}, {Name: "rmdir", Kind: Delete}, {Name: "unlinkat", Kind: Delete, Path: 1, At: true},
	{Name: "rename", Kind: Write, To: 1},
	{Name: "renameat", Kind: Write, Path: 1, At: true, To: 3}, {Name: "renameat2", Kind: Write, Path: 1, At: true, To: 3},
	{Name: "mkdir", Kind: Write}, {Name: "mkdirat", Kind: Write, Path: 1, At: true},
	{Name: "mknod", Kind: Write}, {Name: "mknodat", Kind: Write, Path: 1, At: true},
	{Name: "link", Kind: Write, Path: 1}, {Name: "linkat", Kind: Write, Path: 3, At: true},
	{Name: "symlink", Kind: Write, Path: 1}, {Name: "symlinkat", Kind: Write, Path: 2, At: true},
	{Name: "chmod", Kind: Write}, {Name: "fchmodat", Kind: Write, Path: 1, At: true},
	{Name: "fchmodat2", Kind: Write, Path: 1, At: true},
	{Name: "chown", Kind: Write}, {Name: "lchown", Kind: Write}, {Name: "fchownat", Kind: Write, Path: 1, At: true},
	{Name: "truncate", Kind: Write},
}

// otherWatchedCalls each have their own decoding. Every filter allows all watched calls.
const otherWatchedCalls = `execve execveat open openat openat2 creat connect sendto bind`

func watchedNames() []string {
	names := strings.Fields(otherWatchedCalls)
	for _, c := range fileCalls {
		names = append(names, c.Name)
	}
	return names
}

// FileCalls lists the watched calls of this machine's architecture that change a file without opening it.
func FileCalls() []FileCall {
	return slices.DeleteFunc(slices.Clone(fileCalls), func(c FileCall) bool { return Number(c.Name) < 0 })
}

// Number is a call's number on this machine's architecture, or -1 if it has no such call.
func Number(name string) int { return slices.Index(native().names, name) }

// Name is the reverse of Number.
func Name(number int) string { return native().name(number) }

// Absent says that every filter answers this call with ENOSYS, which is no refusal worth an event.
func Absent(number int) bool {
	a := native()
	return number >= len(a.names) && number < x32Bit || slices.Contains(strings.Fields(absentCalls), a.name(number))
}

// x32Bit marks the calls of a second ABI on amd64.
const x32Bit = 1 << 30

type architecture struct {
	audit uint32 // AUDIT_ARCH_*
	names []string
	// noFollow is O_NOFOLLOW.
	noFollow uint32
}

func architectureOf(goarch string) architecture {
	switch goarch {
	case "amd64":
		return architecture{0xc000003e, strings.Fields(amd64Names), 0o400000}
	case "arm64":
		return architecture{0xc00000b7, strings.Fields(arm64Names), 0o100000}
	}
	return architecture{}
}

var native = sync.OnceValue(func() architecture { return architectureOf(runtime.GOARCH) })

func (a architecture) name(number int) string {
	if number < 0 || number >= len(a.names) || a.names[number] == "-" {
		return "syscall " + strconv.Itoa(number)
	}
	return a.names[number]
}
