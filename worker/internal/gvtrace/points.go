package gvtrace

import (
	"bytes"
	"encoding/binary"
	"maps"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/worker/internal/syscalls"
	"github.com/airlock/airlock/worker/internal/wire"
)

// Message types and field numbers, from gVisor's pkg/sentry/seccheck/points.
const (
	typeClone, typeExec, typeRaw, typeOpen, typeConnect, typeExecCall, typeBind = 2, 3, 6, 7, 10, 11, 24
	// typeContent is Airlock's own. Its callName has a directory, a name and some of that file, with a NUL in between.
	typeContent = 1000

	fieldContext, fieldExit                 = 1, 2
	contextThread, contextGroup, contextCwd = 2, 4, 8
	exitResult, exitErrno                   = 1, 2
	cloneGroup                              = 4
	execBinary, execArgv, execName          = 2, 3, 17
	rawNumber, rawFirstArg                  = 4, 5
	callNumber, callFD, callFDPath          = 3, 4, 5
	callName, openFlags, callArgv           = 6, 7, 7

	headerSize = 8
	atCwd      = -100
	// maxTable bounds each table that the sandbox can grow.
	maxTable = 1024
	maxExecs = 256
)

type descriptor struct{ process, fd uint32 }

// decoder makes events of both streams. It does no I/O.
type decoder struct {
	guest   string
	report  func(syscalls.Event)
	readLog func() // feeds log whatever has been written by now
	calls   map[uint64]syscalls.FileCall
	log     logReader

	// own holds the guest's descendants: true while they run its code, false once they ask to exec.
	own         map[uint32]bool
	opened      map[descriptor]string
	execs       map[uint32]syscalls.Event // by thread, those whose outcome is not known yet
	sinkDropped uint32
	dropped     int64
}

func newDecoder(guest string, report func(syscalls.Event)) *decoder {
	return &decoder{
		guest: guest, report: report, readLog: func() {}, calls: loggedCalls(),
		execs: map[uint32]syscalls.Event{},
		own:   map[uint32]bool{}, opened: map[descriptor]string{}, log: logReader{lines: map[uint32][]string{}},
	}
}

// point is one message of the sink.
type point struct {
	message
	body            []byte
	context, exit   message
	process, thread uint32
}

// resolve makes a call's name absolute. A point gives the working directory as
// the job sees it, but a descriptor's path from the guest's root.
func (d *decoder) resolve(p *point) string {
	dir := p.text(callFDPath)
	if int32(p.ints[callFD]) == atCwd {
		dir = p.context.text(contextCwd)
	} else if rest, ok := strings.CutPrefix(dir+"/", wire.RootDir+"/"); ok {
		dir = "/" + rest
	}
	return d.locate(p, dir, p.text(callName))
}

// locate follows the caller's own links in /proc. Those of other processes are not known.
func (d *decoder) locate(p *point, dir, name string) string {
	return syscalls.Locate(dir, name, func(process, entry string) string {
		if process != "self" {
			return ""
		}
		if fd, err := strconv.ParseUint(strings.TrimPrefix(entry, "fd/"), 10, 32); err == nil {
			return d.opened[descriptor{p.process, uint32(fd)}]
		}
		return p.context.text(contextCwd)
	})
}

func (p *point) event(kind syscalls.Kind, number uint64) syscalls.Event {
	return syscalls.Event{Kind: kind, Call: syscalls.Name(int(number)), Done: true, Errno: syscall.Errno(uint16(p.exit.ints[exitErrno]))}
}

func (d *decoder) packet(b []byte) {
	if len(b) < headerSize {
		d.dropped++
		return
	}
	size, kind, dropped := int(binary.LittleEndian.Uint16(b)), binary.LittleEndian.Uint16(b[2:]), binary.LittleEndian.Uint32(b[4:])
	if dropped > d.sinkDropped { // threads race to send, so an older count can come later
		d.dropped += int64(dropped - d.sinkDropped)
		d.sinkDropped = dropped
		clear(d.own) // an exec may be lost: better report the guest than hide the job
	}
	var p point
	if size < headerSize || size > len(b) || !p.parse(b[size:]) || !p.context.parse(p.bytes[fieldContext]) ||
		kind != typeExec && !p.exit.parse(p.bytes[fieldExit]) {
		d.dropped++
		return
	}
	if kind == typeContent {
		d.content(p.bytes[callName])
		return
	}
	p.body, p.process = b[size:], uint32(p.context.ints[contextGroup])
	if p.thread = uint32(p.context.ints[contextThread]); kind == typeExec {
		delete(d.execs, p.thread)
	}
	d.settleExec(p.thread)
	own := p.process == 1 || d.own[p.process]
	switch {
	case kind == typeClone:
		child := uint32(p.ints[cloneGroup])
		if child == p.process { // a thread
			return
		}
		delete(d.own, child)
		if own {
			put(d.own, child, true)
		}
	case kind == typeExec:
		d.exec(&p)
	case kind == typeRaw && p.bytes[fieldExit] == nil:
		// An exec begins. Unlike the exec's own point, this one holds nothing that could get it dropped.
		if own {
			put(d.own, p.process, false)
		} else {
			delete(d.own, p.process)
		}
	case kind == typeRaw:
		d.logged(&p, own)
	case !own:
		d.call(kind, &p)
	}
}

func (d *decoder) content(b []byte) {
	if parts := bytes.SplitN(b, []byte{0}, 3); len(parts) == 3 {
		d.report(syscalls.Event{Kind: syscalls.Content, Target: fspath.Resolve(string(parts[0]), string(parts[1])), Content: parts[2]})
	}
}

// put adds to a table, which starts again when it is full.
func put[K comparable, V any](table map[K]V, key K, value V) {
	if len(table) >= maxTable {
		clear(table)
	}
	table[key] = value
}

func (d *decoder) exec(p *point) {
	_, launched := d.own[p.process]
	if p.process == 1 || launched && d.guest != "" && p.text(execBinary) == d.guest {
		put(d.own, p.process, true)
		return
	}
	delete(d.own, p.process)
	name := p.text(execName) // as the job gave it, like the safe lane
	if name == "" {
		name = p.text(execBinary)
	}
	d.report(syscalls.Event{
		Kind: syscalls.Exec, Call: "execve", Target: fspath.Resolve(p.context.text(contextCwd), name),
		Argv: arguments(p.body, execArgv), Dir: p.context.text(contextCwd), Done: true,
	})
}

func (d *decoder) call(kind uint16, p *point) {
	var e syscalls.Event
	switch kind {
	case typeOpen:
		if e = p.event(syscalls.OpenKind(p.ints[openFlags]), p.ints[callNumber]); len(p.bytes[callName]) == 0 {
			return
		}
		e.Target = d.resolve(p)
		d.remember(p, e)
	case typeConnect, typeBind:
		if e = p.event(syscalls.Connect, p.ints[callNumber]); kind == typeBind {
			e.Kind = syscalls.Bind
		}
		e.Target = syscalls.Address([]byte(p.text(callName)), func() string { return p.context.text(contextCwd) })
	case typeExecCall:
		e = p.event(syscalls.Exec, p.ints[callNumber])
		if e.Target = d.resolve(p); e.Call == "execve" {
			e.Target = fspath.Resolve(p.context.text(contextCwd), p.text(callName))
		}
		// This point comes before the program is even looked for. Success has a point of its own.
		if e.Argv = arguments(p.body, callArgv); e.Errno == 0 {
			if len(d.execs) >= maxExecs {
				d.settleExecs()
			}
			d.execs[p.thread] = e
			return
		}
	}
	if e.Target != "" {
		d.report(e)
	}
}

// settleExec reports a thread's exec that no point of success has followed.
func (d *decoder) settleExec(thread uint32) {
	e, ok := d.execs[thread]
	if !ok {
		return
	}
	delete(d.execs, thread)
	// After a loss, that point may be what was lost.
	d.readLog()
	if e.Done = d.dropped+d.log.dropped == 0; e.Done {
		e.Errno = syscalls.UnknownErrno
	}
	d.report(e)
}

func (d *decoder) settleExecs() {
	for _, thread := range slices.Sorted(maps.Keys(d.execs)) {
		d.settleExec(thread)
	}
}

// remember notes what a descriptor is, because strace gives a rename's second directory only as a number.
func (d *decoder) remember(p *point, e syscalls.Event) {
	if e.Errno == 0 {
		put(d.opened, descriptor{p.process, uint32(p.exit.ints[exitResult])}, e.Target)
	}
}

// flushRefusals reports the first n refusals that the log holds.
func (d *decoder) flushRefusals(n int) {
	for _, number := range d.log.refused[:n] {
		d.report(syscalls.Refusal(number))
	}
	d.log.refused = append(d.log.refused[:0], d.log.refused[n:]...)
}

// endJob forgets the job and returns how much of it was lost.
func (d *decoder) endJob() int64 {
	d.settleExecs()
	d.flushRefusals(len(d.log.refused))
	dropped := d.dropped + d.log.dropped
	d.dropped, d.log.dropped = 0, 0
	clear(d.opened)
	return dropped
}
