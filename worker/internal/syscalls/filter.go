package syscalls

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/airlock/airlock/worker/internal/wire"
)

// Filter chooses what a job may ask of the kernel. The zero value refuses mounts, namespaces, tracing,
// BPF, keyrings, io_uring, modules, kexec, perf, userfaultfd, setting the clock, typing into a terminal,
// sockets other than Unix, IP and routing, and the calls of other ABIs.
type Filter struct {
	// Strict also refuses programs in memory (memfd), System V and POSIX IPC, inotify, asynchronous I/O,
	// locking memory, scheduling and NUMA settings, personalities and further filters.
	Strict bool
	// NoSubprocess lets the job make threads but no process.
	NoSubprocess bool
	// Debug lets the job trace its own processes. It is for gVisor, where such calls never reach the host's
	// kernel. gVisor does not filter a call again after a tracer has changed it, so Debug has no effect with
	// Strict or NoSubprocess, which only the filter enforces. The rest of what a filter refuses either needs a
	// capability or ends in gVisor's own kernel.
	Debug bool
	// Notify sends watched and refused calls to the filter's listener. gVisor does not support it.
	Notify bool
	// FreeWalks leaves out of that how `grep -r` reads a file that it has listed: by its directory's descriptor,
	// following no link, and with no flag that a library would add when it resolves a path that way. O_NONBLOCK
	// must be there: it shows that the walk passes over special files, such as the socket in a denied file's place.
	FreeWalks bool
}

// Program compiles a filter for this machine's architecture. Install it after no_new_privs, in the job's
// first process, just before its execve. No filter refuses or watches sendmsg.
func Program(f Filter) ([]wire.Instruction, error) { return f.compile(native()) }

const (
	opLoad, opReturn                = 0x20, 0x06
	ifEqual, ifAtLeast, ifAnyBitsOf = 0x15, 0x35, 0x45

	retNotify, retAllow = 0x7fc00000, 0x7fff0000
	retEPERM, retENOSYS = 0x00050001, 0x00050026

	offsetNumber, offsetArch = 0, 4

	noTerminal    = 0o400       // O_NOCTTY
	nonBlock      = 0o4000      // O_NONBLOCK
	cwdDescriptor = 1<<32 - 100 // AT_FDCWD

	cloneThread     = 0x00010000
	cloneNamespaces = 0x7e020000
	cloneNewTime    = 0x80 // for unshare only: in clone this bit belongs to the signal

	tiocsti, tioclinux, tiocsetd  = 0x5412, 0x541c, 0x5423
	netlinkRoute, netlinkSockDiag = 0, 4
	netlinkAudit                  = 9
	flagNewListener               = 8
)

// low is the offset of an argument's lower half. The kernel ignores the upper half of all that are tested.
func low(arg uint32) uint32 { return 16 + 8*arg }

// assembler builds a program from its end, because jumps only go forwards. A label is the number of
// instructions from there to the end.
type assembler struct {
	reversed []wire.Instruction
	tooFar   bool
}

type label int

func (a *assembler) emit(i wire.Instruction) label {
	a.reversed = append(a.reversed, i)
	return label(len(a.reversed))
}

func (a *assembler) ret(action uint32) label {
	return a.emit(wire.Instruction{Code: opReturn, K: action})
}

func (a *assembler) jump(op uint16, k uint32, yes, no label) label {
	here := label(len(a.reversed))
	a.tooFar = a.tooFar || here-min(yes, no) > math.MaxUint8
	return a.emit(wire.Instruction{Code: op, Jt: uint8(here - yes), Jf: uint8(here - no), K: k})
}

// test goes to yes if the word at offset passes op with any of the values.
func (a *assembler) test(offset uint32, op uint16, yes, no label, values ...uint32) label {
	for _, v := range values {
		no = a.jump(op, v, yes, no)
	}
	return a.emit(wire.Instruction{Code: opLoad, K: offset})
}

// A span is a run of call numbers with one fate.
type span struct {
	from uint32
	to   label
}

func (a *assembler) search(spans []span) label {
	if len(spans) == 1 {
		return spans[0].to
	}
	mid := len(spans) / 2
	above := a.search(spans[mid:])
	return a.jump(ifAtLeast, spans[mid].from, above, a.search(spans[:mid]))
}

func (f Filter) compile(arch architecture) ([]wire.Instruction, error) {
	if arch.audit == 0 {
		return nil, errors.New("there is no system call filter for this architecture: use amd64 or arm64")
	}
	var a assembler
	allow, absent, eperm := a.ret(retAllow), a.ret(retENOSYS), a.ret(retEPERM)
	watch, refuse := allow, eperm
	if f.Notify {
		watch = a.ret(retNotify)
		refuse = watch
	}
	fate := map[string]label{}
	set := func(names string, to label) {
		for name := range strings.FieldsSeq(names) {
			fate[name] = to
		}
	}
	set(strictCalls, allow)
	if !f.Strict {
		set(defaultCalls, allow)
		// A listener of the job's own could continue a call that ours was to refuse.
		fate["seccomp"] = a.test(low(1), ifAnyBitsOf, refuse, allow, flagNewListener)
	}
	if f.Debug && !f.Strict && !f.NoSubprocess {
		set(debugCalls, allow)
	}
	set(absentCalls, absent)
	for _, name := range watchedNames() {
		fate[name] = watch
	}
	if f.Notify { // send is sendto without an address
		fate["sendto"] = a.test(low(5), ifEqual, allow, watch, 0)
		fate["getgroups"] = a.test(low(0), ifEqual, allow, watch, 0) // the kernel's count is right: see answerGroups
	}
	if f.FreeWalks {
		flags := arch.noFollow | nonBlock
		leaf := a.test(low(2), ifEqual, allow, watch, flags, flags|noTerminal)
		fate["openat"] = a.test(low(0), ifEqual, watch, leaf, cwdDescriptor)
	}
	fate["ioctl"] = a.test(low(1), ifEqual, refuse, allow, tiocsti, tioclinux, tiocsetd)
	fate["unshare"] = a.test(low(0), ifAnyBitsOf, refuse, allow, cloneNamespaces|cloneNewTime)
	protocols := []uint32{netlinkRoute, netlinkSockDiag}
	if f.Debug { // gVisor answers that it has no audit. A refusal would make useradd, and so dpkg, give up.
		protocols = append(protocols, netlinkAudit)
	}
	netlink := a.test(low(0), ifEqual, a.test(low(2), ifEqual, allow, refuse, protocols...), refuse, afNetlink)
	set("socket socketpair", a.test(low(0), ifEqual, allow, netlink, afUnix, afInet, afInet6))
	clone := allow
	if f.NoSubprocess {
		set("fork vfork", refuse)
		clone = a.test(low(0), ifAnyBitsOf, allow, refuse, cloneThread)
	}
	fate["clone"] = a.test(low(0), ifAnyBitsOf, refuse, clone, cloneNamespaces)

	var spans []span
	for number, name := range arch.names {
		to, ok := fate[name]
		if !ok {
			to = refuse
		}
		if len(spans) == 0 || spans[len(spans)-1].to != to {
			spans = append(spans, span{uint32(number), to})
		}
	}
	a.search(append(spans, span{uint32(len(arch.names)), absent}, span{x32Bit, refuse}))
	a.test(offsetArch, ifEqual, a.emit(wire.Instruction{Code: opLoad, K: offsetNumber}), refuse, arch.audit)
	if a.tooFar {
		return nil, fmt.Errorf("the filter's %d instructions need a jump longer than BPF has", len(a.reversed))
	}
	slices.Reverse(a.reversed)
	return a.reversed, nil
}
