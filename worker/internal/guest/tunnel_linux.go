package guest

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/yamux"
	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/worker/internal/wire"
)

// maxStreams keeps a job from using up the guest's descriptors.
const maxStreams = 768

// tunnels joins the sandbox's loopback to the host, for the running job only.
type tunnels struct {
	session *yamux.Session
	// other answers the streams that are not about ports.
	other func(wire.Op, uint16, net.Conn)

	mu        sync.Mutex
	running   bool
	listeners map[uint16]net.Listener
	conns     map[net.Conn]bool
	services  *services
}

func newTunnels(fd int, other func(wire.Op, uint16, net.Conn)) (*tunnels, error) {
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, fmt.Errorf("open the tunnel: %w", err)
	}
	session, err := yamux.Client(os.NewFile(uintptr(fd), "tunnel"), wire.TunnelConfig())
	if err != nil {
		return nil, fmt.Errorf("open the tunnel: %w", err)
	}
	t := &tunnels{session: session, other: other, listeners: map[uint16]net.Listener{}, conns: map[net.Conn]bool{}}
	go func() {
		for {
			stream, err := session.Accept()
			if err != nil {
				return
			}
			go t.answer(stream)
		}
	}()
	return t, nil
}

func (t *tunnels) startJob(job *wire.Run) error {
	t.mu.Lock()
	t.running, t.services = true, startServices(t.session, job)
	t.mu.Unlock()
	if job.ProxyPort != 0 {
		if err := t.forward(job.ProxyPort); err != nil {
			return fmt.Errorf("listen on the proxy's port: %w", err)
		}
	}
	for _, port := range job.Ports {
		_ = t.forward(port) // two peers may name the same one
	}
	return nil
}

func (t *tunnels) endJob() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.running = false
	t.services.end()
	for _, l := range t.listeners {
		_ = l.Close()
	}
	for c := range t.conns {
		_ = c.Close()
	}
	clear(t.listeners)
	clear(t.conns)
}

func (t *tunnels) forward(port uint16) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.running {
		return net.ErrClosed
	}
	l, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(port)})
	if err != nil {
		return err
	}
	t.listeners[port] = l
	go func() {
		for {
			conn, err := l.Accept()
			if errors.Is(err, net.ErrClosed) {
				return
			} else if err != nil {
				time.Sleep(10 * time.Millisecond) // out of descriptors, until a connection ends
				continue
			}
			if t.session.NumStreams() >= maxStreams {
				_ = conn.Close()
				continue
			}
			stream, err := t.session.Open()
			if err != nil || wire.WriteHead(stream, wire.Connect, port) != nil {
				_ = conn.Close()
				continue
			}
			go t.splice(conn, stream)
		}
	}()
	return nil
}

func (t *tunnels) splice(conn, stream net.Conn) {
	t.mu.Lock()
	t.conns[conn] = true
	t.mu.Unlock()
	wire.Splice(conn, stream)
	t.mu.Lock()
	delete(t.conns, conn)
	t.mu.Unlock()
}

func (t *tunnels) answer(stream net.Conn) {
	defer func() { _ = stream.Close() }()
	op, port, err := wire.ReadHead(stream)
	if err != nil {
		return
	}
	switch op {
	case wire.ListPorts:
		var list []byte
		for _, port := range t.ports() {
			list = binary.BigEndian.AppendUint16(list, port)
		}
		_, _ = stream.Write(list)
	case wire.Forward:
		if t.forward(port) == nil {
			_, _ = stream.Write([]byte{1})
		}
	case wire.Unforward:
		t.unforward(port)
	case wire.Connect:
		if !slices.Contains(t.ports(), port) {
			return // or a peer could borrow this job's proxy
		}
		for _, ip := range []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback} {
			if conn, err := net.DialTCP("tcp", nil, &net.TCPAddr{IP: ip, Port: int(port)}); err == nil {
				_, _ = stream.Write([]byte{1})
				t.splice(conn, stream)
				return
			}
		}
	default:
		t.other(op, port, stream)
	}
}

func (t *tunnels) unforward(port uint16) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if l := t.listeners[port]; l != nil {
		_ = l.Close()
		delete(t.listeners, port)
	}
}

// ports lists the TCP ports on which the job itself listens.
func (t *tunnels) ports() []uint16 {
	t.mu.Lock()
	defer t.mu.Unlock()
	var ports []uint16
	for _, file := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		table, _ := os.ReadFile(file)
		for line := range strings.Lines(string(table)) {
			const listening = "0A"
			fields := strings.Fields(line)
			if len(fields) < 4 || fields[3] != listening {
				continue
			}
			_, hex, _ := strings.Cut(fields[1], ":")
			if port, err := strconv.ParseUint(hex, 16, 16); err == nil && t.listeners[uint16(port)] == nil && !t.services.holds(uint16(port)) {
				ports = append(ports, uint16(port))
			}
		}
	}
	slices.Sort(ports)
	ports = slices.Compact(ports)
	return ports[:min(len(ports), wire.MaxPorts)]
}
