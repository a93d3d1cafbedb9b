package gvtrace

import (
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/airlock/airlock/worker/internal/syscalls"
)

// A message is the first fields of a protobuf, by number. Its bytes still lie in the receive buffer.
type message struct {
	ints  [18]uint64
	bytes [18][]byte
}

// walk calls visit for each field, and says whether all of b was well formed.
func walk(b []byte, visit func(field protowire.Number, n uint64, data []byte)) bool {
	for len(b) > 0 {
		field, kind, size := protowire.ConsumeTag(b)
		if size < 0 {
			return false
		}
		b = b[size:]
		var n uint64
		var data []byte
		switch kind {
		case protowire.VarintType:
			n, size = protowire.ConsumeVarint(b)
		case protowire.BytesType:
			data, size = protowire.ConsumeBytes(b)
		case protowire.Fixed32Type, protowire.Fixed64Type:
			size = protowire.ConsumeFieldValue(field, kind, b)
		default: // groups nest without bound, and gVisor sends none
			return false
		}
		if size < 0 {
			return false
		}
		visit(field, n, data)
		b = b[size:]
	}
	return true
}

func (m *message) parse(b []byte) bool {
	return walk(b, func(field protowire.Number, n uint64, data []byte) {
		if int(field) < len(m.ints) {
			m.ints[field], m.bytes[field] = n, data
		}
	})
}

// maxText is twice PATH_MAX: a working directory can be deeper than any one name.
const maxText = 8192

func (m *message) text(field int) string {
	return string(m.bytes[field][:min(len(m.bytes[field]), maxText)])
}

func arguments(b []byte, argvField protowire.Number) (argv []string) {
	room := syscalls.MaxArgBytes
	walk(b, func(field protowire.Number, _ uint64, data []byte) {
		if field == argvField && room >= 0 && len(argv) <= syscalls.MaxArgs {
			argv = append(argv, string(data[:min(len(data), room+1)]))
			room -= len(data)
		}
	})
	return syscalls.ClipArgs(argv)
}
