package e2e_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/testkit/rig"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// compile builds a C program on the host, in the agent's workspace.
func compile(t testing.TB, a *rig.Agent, name, source string, flags ...string) {
	t.Helper()
	cmd := exec.Command("gcc", append(flags, "-g", "-x", "c", "-o", a.Path(name), "-")...)
	cmd.Stdin = strings.NewReader(source)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("gcc: %v\n%s", err, out)
	}
}

func TestDebuggingIsWork(t *testing.T) {
	a := rig.Shared(t).Agent(t, "", nil)
	compile(t, a, "clean", "int twice(int n) { return 2*n; }\nint main(void) { return twice(21) - 42; }", "-fsanitize=address")
	for script, want := range map[string]string{
		"./clean && echo clean":                                          "clean",
		"strace -e trace=execve true 2>&1":                               "+++ exited with 0 +++",
		"gdb -nx -batch -ex 'break twice' -ex run -ex 'print n' ./clean": "$1 = 21",
	} {
		if r := a.Sh(t, script); r.GetExitCode() != 0 || !strings.Contains(r.Stdout, want) || len(r.Findings) > 0 || r.Tier != pb.TierLow {
			t.Errorf("%v", r)
		}
	}
}

// A tracer can turn a permitted call into one that the filter refuses. It must gain nothing by that.
func TestATracerStaysInItsJob(t *testing.T) {
	a := rig.AllSafe(t).Agent(t, pb.LaneGVisor, nil)
	compile(t, a, "tracer", `#define _GNU_SOURCE
#include <elf.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <errno.h>
#include <unistd.h>
void as(long number, long a, long b, long c) {
	pid_t child = fork();
	if (!child) { ptrace(PTRACE_TRACEME, 0, 0, 0); syscall(SYS_kill, getpid(), SIGSTOP); _exit(syscall(SYS_getppid, a, b, c, 0, 0) < 0 ? errno : 0); }
	int status;
	waitpid(child, &status, 0);
	ptrace(PTRACE_SYSCALL, child, 0, 0);
	waitpid(child, &status, 0);
	struct user_regs_struct r;
	struct iovec v = {&r, sizeof r};
	ptrace(PTRACE_GETREGSET, child, NT_PRSTATUS, &v);
#ifdef __x86_64__
	r.orig_rax = number;
#else
	r.regs[8] = number;
#endif
	ptrace(PTRACE_SETREGSET, child, NT_PRSTATUS, &v);
	ptrace(PTRACE_DETACH, child, 0, 0);
	waitpid(child, &status, 0);
	printf("%d ", WEXITSTATUS(status));
}
int main(void) {
	as(SYS_unshare, CLONE_NEWUSER, 0, 0);
	as(SYS_clone, CLONE_NEWUSER | SIGCHLD, 0, 0);
	as(SYS_unshare, CLONE_NEWNS, 0, 0);
	as(SYS_mount, (long) "tmpfs", (long) "/tmp", (long) "tmpfs");
	as(SYS_chroot, (long) "/tmp", 0, 0);
	char byte;
	struct iovec here = {&byte, 1}, there = {(void *) 0x400000, 1};
	printf("%d ", ptrace(PTRACE_SEIZE, 1, 0, 0) < 0 ? errno : 0);
	printf("%d", process_vm_readv(1, &here, 1, &there, 1, 0) < 0 ? errno : 0);
}`)
	const refused = "1 1 1 1 1 1 1" // EPERM
	wantOutput(t, a.Sh(t, "./tracer"), refused)
}
