package syscalls

import (
	"encoding/binary"
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/bpf"
)

// simulate runs a filter outside the kernel, so that both architectures are tested on either.
func simulate(t *testing.T, f Filter, arch architecture) func(audit uint32, number int, args ...uint32) uint32 {
	program, err := f.compile(arch)
	if err != nil {
		t.Fatal(err)
	}
	var code []bpf.Instruction
	for _, i := range program {
		code = append(code, bpf.RawInstruction{Op: i.Code, Jt: i.Jt, Jf: i.Jf, K: i.K}.Disassemble())
	}
	vm, err := bpf.NewVM(code)
	if err != nil {
		t.Fatal(err)
	}
	return func(audit uint32, number int, args ...uint32) uint32 {
		data := make([]byte, 64) // this machine reads packets, whose words are big-endian
		binary.BigEndian.PutUint32(data[offsetNumber:], uint32(number))
		binary.BigEndian.PutUint32(data[offsetArch:], audit)
		for i, arg := range args {
			binary.BigEndian.PutUint32(data[low(uint32(i)):], arg)
		}
		action, err := vm.Run(data)
		if err != nil {
			t.Fatal(err)
		}
		return uint32(action)
	}
}

func TestEveryFilterOnBothArchitectures(t *testing.T) {
	const never = `mount umount2 pivot_root chroot setns fsopen fsmount move_mount open_tree mount_setattr ptrace process_vm_readv
process_vm_writev pidfd_getfd bpf keyctl add_key request_key io_uring_enter io_uring_register init_module finit_module delete_module
kexec_load kexec_file_load perf_event_open userfaultfd open_by_handle_at reboot swapon syslog settimeofday fanotify_init`
	for _, goarch := range []string{"amd64", "arm64"} {
		for bits := range 4 {
			arch, f := architectureOf(goarch), Filter{Strict: bits&1 != 0, NoSubprocess: bits&2 != 0}
			plain := simulate(t, f, arch)
			f.Notify = true
			notifying := simulate(t, f, arch)
			expect := func(want uint32, name string, args ...uint32) {
				t.Helper()
				if got := plain(arch.audit, slices.Index(arch.names, name), args...); got != want || !slices.Contains(arch.names, name) {
					t.Errorf("%s %+v: %s%x gives %#x, want %#x", goarch, f, name, args, got, want)
				}
			}
			unless := func(refused bool) uint32 { return map[bool]uint32{true: retEPERM, false: retAllow}[refused] }
			for name := range strings.FieldsSeq(never) {
				expect(retEPERM, name)
			}
			debugging := Filter{Strict: f.Strict, NoSubprocess: f.NoSubprocess, Debug: true}
			if got := simulate(t, debugging, arch)(arch.audit, slices.Index(arch.names, "ptrace")); got != unless(f.Strict || f.NoSubprocess) {
				t.Errorf("%s %+v: ptrace gives %#x", goarch, debugging, got)
			}
			if got := simulate(t, debugging, arch)(arch.audit, slices.Index(arch.names, "socket"), afNetlink, 3, netlinkAudit); got != retAllow {
				t.Errorf("%s %+v: an audit socket gives %#x", goarch, debugging, got)
			}
			expect(retEPERM, "socket", afNetlink, 3, netlinkAudit)
			expect(retENOSYS, "clone3")
			expect(retENOSYS, "io_uring_setup")
			expect(retAllow, "clone", 0x3d0f00) // pthread_create
			expect(unless(f.NoSubprocess), "clone", 17)
			for _, namespace := range []uint32{1 << 17, 1 << 25, 1 << 26, 1 << 27, 1 << 28, 1 << 29, 1 << 30} {
				expect(retEPERM, "clone", cloneThread|namespace)
				expect(retEPERM, "unshare", namespace)
			}
			for family := range uint32(50) {
				expect(unless(!slices.Contains([]uint32{1, 2, 10, 16}, family)), "socket", family)
			}
			expect(retEPERM, "socket", afNetlink, 3, 12)
			expect(retEPERM, "ioctl", 0, tiocsti)
			expect(retAllow, "ioctl", 0, 0x5401)
			expect(retEPERM, "seccomp", 1, flagNewListener)
			expect(unless(f.Strict), "seccomp", 1)
			expect(unless(f.Strict), "memfd_create")
			if plain(0x40000003, 3) != retEPERM || plain(arch.audit, x32Bit|1) != retEPERM || plain(arch.audit, len(arch.names)) != retENOSYS {
				t.Errorf("%s %+v lets a foreign or unknown call through", goarch, f)
			}
			// The listener continues watched calls and refuses the rest, which must change no call's fate.
			for number, name := range arch.names {
				for _, arg := range []uint32{0, 1, 1<<32 - 1} {
					args := slices.Repeat([]uint32{arg}, 6)
					got := notifying(arch.audit, number, args...)
					if got == retNotify {
						got = unless(!slices.Contains(watchedNames(), name) && name != "getgroups")
					}
					expect(got, name, args...)
				}
			}
			if notifying(arch.audit, slices.Index(arch.names, "sendmsg")) != retAllow {
				t.Errorf("%s %+v would hold up the listener's own hand-over", goarch, f)
			}
		}
	}
}

func TestListedCallsExistAndAreListedOnce(t *testing.T) {
	seen := map[string]bool{}
	for name := range strings.FieldsSeq(strictCalls + defaultCalls + absentCalls) {
		if seen[name] || !slices.Contains(architectureOf("amd64").names, name) {
			t.Errorf("%s is unknown or listed twice", name)
		}
		seen[name] = true
	}
	for _, name := range watchedNames() {
		if !slices.Contains(strings.Fields(strictCalls), name) {
			t.Errorf("%s is watched, and so allowed, but is not listed", name)
		}
	}
}
