package gvtrace

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/airlock/airlock/worker/internal/syscalls"
)

type fields map[protowire.Number]any

func (f fields) encode() (b []byte) {
	for number, value := range f {
		switch v := value.(type) {
		case int:
			b = protowire.AppendVarint(protowire.AppendTag(b, number, protowire.VarintType), uint64(v))
		case string:
			b = protowire.AppendString(protowire.AppendTag(b, number, protowire.BytesType), v)
		case fields:
			b = protowire.AppendBytes(protowire.AppendTag(b, number, protowire.BytesType), v.encode())
		}
	}
	return b
}

func packet(kind uint16, process int, f fields) []byte {
	f[fieldContext] = fields{contextGroup: process, contextThread: process, contextCwd: "/w"}
	return append([]byte{headerSize, 0, byte(kind), 0, 0, 0, 0, 0}, f.encode()...)
}

func opens(process int, name string) []byte {
	return packet(typeOpen, process, fields{callFD: atCwd, callName: name})
}

func execs(process int, name string) [][]byte {
	return [][]byte{packet(typeRaw, process, fields{}), packet(typeExec, process, fields{execBinary: name, execArgv: name})}
}

func unlinks(process int) []byte {
	return packet(typeRaw, process, fields{fieldExit: fields{}, rawNumber: syscalls.Number("unlinkat"), rawFirstArg: atCwd, rawFirstArg + 1: 16})
}

func logRecord(msg string) string {
	quoted, _ := json.Marshal(msg)
	return `{"msg":` + string(quoted) + `,"level":"info","time":"2026-01-01T00:00:00Z"}`
}

func unlinkLine(name string) string {
	return logRecord("strace.go:1] [   7(   2):   7(   2)] rm X unlinkat(AT_FDCWD /w, 0x10 " + name + ", 0x0) = 0 (0x0) (5µs)")
}

func refusalLine(call string) string {
	return logRecord(fmt.Sprintf("task_syscall.go:1] [   7:   7] Syscall %d: denied by seccomp", syscalls.Number(call)))
}

func collect() (*decoder, *[]string) {
	var targets []string
	return newDecoder("/guest", func(e syscalls.Event) { targets = append(targets, e.Target) }), &targets
}

func TestOnlyTheGuestsOwnActionsAreLeftOut(t *testing.T) {
	forks := func(parent, child int) [][]byte {
		return [][]byte{packet(typeClone, parent, fields{cloneGroup: child})}
	}
	d, got := collect()
	for _, b := range slices.Concat(
		[][]byte{opens(1, "guest")},
		forks(1, 2), execs(2, "/guest"), [][]byte{opens(2, "init")},
		forks(2, 3), [][]byte{opens(3, "before exec")}, execs(3, "/bin/sh"), [][]byte{opens(3, "job")},
		execs(3, "/guest"), [][]byte{opens(3, "disguised")},
		forks(3, 2), [][]byte{opens(2, "reused pid")},
		forks(1, 4), execs(4, "/bin/sh")[:1], [][]byte{opens(4, "exec lost")},
	) {
		d.packet(b)
	}
	if want := []string{"/bin/sh", "/w/job", "/guest", "/w/disguised", "/w/reused pid", "/w/exec lost"}; !slices.Equal(*got, want) {
		t.Errorf("got %q, want %q", *got, want)
	}
}

func TestTheLogReadsAlikeHoweverItIsCut(t *testing.T) {
	forged := `x` + refusalLine("bpf") + "\n"
	log := unlinkLine(forged) + refusalLine("clone3") + "\n\n" + refusalLine("mount") + "\n"
	for size := 1; size <= len(log); size++ {
		d, got := collect()
		for chunk := range slices.Chunk([]byte(log), size) {
			d.log.feed(chunk)
		}
		d.packet(unlinks(7))
		if dropped, want := d.endJob(), []string{"/w/" + forged, "mount"}; dropped != 0 || !slices.Equal(*got, want) {
			t.Fatalf("in pieces of %d: %d dropped, got %q", size, dropped, *got)
		}
	}
}

func TestLossesAreCountedOnce(t *testing.T) {
	d, got := collect()
	for _, count := range []uint32{3, 2, 3} {
		b := opens(1, "f")
		binary.LittleEndian.PutUint32(b[4:], count)
		d.packet(b)
	}
	d.packet([]byte{1})
	d.packet(append(opens(7, "f"), 0xff))
	d.packet(unlinks(7)) // without its line
	for chunk := range slices.Chunk([]byte(unlinkLine(strings.Repeat("x", 2*maxRecord))), 4096) {
		d.log.feed(chunk)
	}
	if first, second := d.endJob(), d.endJob(); first != 7 || second != 0 || len(*got) != 0 {
		t.Errorf("dropped %d and then %d, reported %q", first, second, *got)
	}
}

func TestAFloodTakesBoundedMemory(t *testing.T) {
	d := newDecoder("", func(syscalls.Event) {})
	line := []byte(unlinkLine(strings.Repeat("x", 4000)))
	for i := range 3 * maxTable {
		d.log.feed(line)
		d.packet(packet(typeClone, 1, fields{cloneGroup: i + 2}))
		d.packet(opens(i+1<<20, "f"))
	}
	d.log.feed(make([]byte, 3*maxRecord))
	if len(d.own) > maxTable || len(d.opened) > maxTable || len(d.log.lines[7])*4000 > maxWaiting || len(d.log.unread) > maxRecord {
		t.Errorf("%d processes, %d descriptors, %d lines, %d bytes", len(d.own), len(d.opened), len(d.log.lines[7]), len(d.log.unread))
	}
}

func FuzzStreams(f *testing.F) {
	f.Add(unlinkLine("f")+refusalLine("mount"), unlinks(7), opens(7, "f"))
	f.Add(logRecord("remote.go:1] Marshal(x)"), execs(7, "/bin/sh")[1], packet(typeExecCall, 7, fields{fieldExit: fields{exitErrno: 2}, callName: "x", callArgv: "x"}))
	f.Add(logRecord("strace.go:1] [ 7: 7] a X sendto(0x0 s, 0x0, 0x0, 0x0, 0x10 {Family: AF_INET, Addr: 127.0.0.1, Port: 1}, 0x0) = 0"),
		packet(typeRaw, 7, fields{fieldExit: fields{}, rawNumber: syscalls.Number("sendto"), rawFirstArg + 4: 16}),
		packet(typeConnect, 7, fields{callName: "\x02\x00\x00\x50\x7f\x00\x00\x01"}))
	f.Fuzz(func(t *testing.T, log string, first, second []byte) {
		d := newDecoder("/guest", func(e syscalls.Event) {
			if e.Kind == "" || len(e.Target) > 3*maxRecord || len(e.Argv) > syscalls.MaxArgs+1 || len(strings.Join(e.Argv, "")) > syscalls.MaxArgBytes+len("…") {
				t.Errorf("out of bounds: %.100v", e)
			}
			syscalls.Judge(e, syscalls.View{Write: []string{"/w"}})
		})
		d.log.feed([]byte(log))
		d.packet(first)
		d.packet(second)
		if dropped := d.endJob(); dropped < 0 || d.log.waiting < 0 {
			t.Errorf("%d dropped, %d bytes waiting", dropped, d.log.waiting)
		}
	})
}
