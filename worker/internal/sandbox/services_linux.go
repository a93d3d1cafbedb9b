package sandbox

import (
	"io"
	"math"
	"net"
	"net/netip"

	"github.com/airlock/airlock/worker/internal/syscalls"
	"github.com/airlock/airlock/worker/internal/wire"
)

// serveService serves a stream of one of the two kinds that belong to Services.
func serveService(s Services, op wire.Op, size uint16, stream net.Conn) {
	switch {
	case s == nil:
	case op == wire.Reach:
		if at, err := wire.ReadAddress(stream); err == nil {
			s.ServeAt(halfCloser{stream}, at)
		}
	case op == wire.Lookup && size <= wire.MaxQuery:
		query := make([]byte, size)
		if _, err := io.ReadFull(stream, query); err != nil {
			return
		}
		reply, open := s.Lookup(query)
		open = open[:min(len(open), math.MaxUint8)]
		answer := []byte{byte(len(open))}
		for _, at := range open {
			answer = wire.AppendAddress(answer, at)
		}
		_, _ = stream.Write(append(answer, reply...))
	}
}

// reachesService reports whether an event is a connection of which Services keeps its own record.
func reachesService(s Services, e syscalls.Event) bool {
	if s == nil || e.Kind != syscalls.Connect {
		return false
	}
	at, err := netip.ParseAddrPort(e.Target)
	if err != nil {
		return false
	}
	_, served := s.HostAt(at)
	return served || at == wire.Resolver
}
