package sandbox

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/airlock/airlock/internal/routine"
	"github.com/airlock/airlock/worker/internal/wire"
)

// standIn is a process of a peer that a job can see and signal.
type standIn struct {
	wire.Process
	peer Peer
	// own is its id in the peer.
	own uint16
}

// Peer is a running job as others see it: its loopback and its processes. Once the job has ended it has neither.
type Peer struct {
	*jobLinks
	// FirstID, unless it is 0, is the id that its first process is to have in the job that sees it.
	FirstID uint16
}

// findStandIns returns the peers' processes by id, as Run.StandIns has them. A chosen id comes before any other's claim to it.
func (l *jobLinks) findStandIns() (list []wire.Process) {
	var chosen, others []standIn
	for _, peer := range l.peers() {
		processes := peer.processes()
		slices.SortFunc(processes, func(a, b wire.Process) int { return cmp.Compare(a.ID, b.ID) })
		for i, p := range processes {
			if s := (standIn{p, peer, p.ID}); i == 0 && peer.FirstID != 0 {
				s.ID = peer.FirstID
				chosen = append(chosen, s)
			} else {
				others = append(others, s)
			}
		}
	}
	byID := func(a, b standIn) int { return cmp.Compare(a.ID, b.ID) }
	slices.SortStableFunc(others, byID)
	l.standIns = append(chosen, others...)[:min(len(chosen)+len(others), wire.MaxProcesses)]
	slices.SortStableFunc(l.standIns, byID)
	for _, s := range l.standIns {
		list = append(list, s.Process)
	}
	return list
}

func (l *jobLinks) processes() (list []wire.Process) {
	stream, err := l.ask(wire.ListProcesses, 0, peerPatience)
	if err != nil {
		return nil
	}
	defer func() { _ = stream.Close() }()
	if json.NewDecoder(io.LimitReader(stream, 8*wire.MaxProcesses*wire.MaxCommand)).Decode(&list) != nil || !l.running() {
		return nil
	}
	return slices.DeleteFunc(list, func(p wire.Process) bool { return strings.ContainsRune(p.Name+p.Command, 0) })
}

func (l *jobLinks) follow(id uint16) (net.Conn, error) {
	stream, err := l.ask(wire.Follow, id, peerPatience)
	if err != nil {
		return nil, err
	}
	return halfCloser{stream}, stream.SetDeadline(time.Time{})
}

func (l *jobLinks) serveStandIn(index int, stream net.Conn) {
	if index >= len(l.standIns) {
		return
	}
	if process, err := l.standIns[index].peer.follow(l.standIns[index].own); err == nil {
		wire.Splice(halfCloser{stream}, process)
	}
}

// reroute points each port that a peer listens on to that peer, and returns the ports that are new and those that are gone.
func (l *jobLinks) reroute() (opened, closed []uint16) {
	routes := map[uint16]*jobLinks{}
	for _, peer := range l.peers() {
		for _, port := range peer.Ports() {
			if port := uint16(port); routes[port] == nil && len(routes) < wire.MaxPorts && (port != ProxyPort || l.proxy == nil) {
				routes[port] = peer.jobLinks
			}
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for port := range routes {
		if l.routes[port] == nil {
			opened = append(opened, port)
		}
	}
	for port := range l.routes {
		if routes[port] == nil {
			closed = append(closed, port)
		}
	}
	l.routes = routes
	return opened, closed
}

// followPeers lets a job reach the servers that start after it, and take the ports of those that end.
// It looks less often as the job grows older, since that may be for days.
func (l *jobLinks) followPeers(ctx context.Context) {
	for began := time.Now(); ; {
		opened, closed := l.reroute()
		for op, ports := range map[wire.Op][]uint16{wire.Forward: opened, wire.Unforward: closed} {
			for _, port := range ports {
				if stream, err := l.ask(op, port, peerPatience); err == nil {
					_, _ = stream.Read(make([]byte, 1))
					_ = stream.Close()
				}
			}
		}
		if !routine.Sleep(ctx, min(max(time.Since(began)/20, tickInterval/2), 5*tickInterval)) {
			return
		}
	}
}
