package wire

import (
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"time"

	"github.com/hashicorp/yamux"
)

// Op is the purpose of a tunnel stream. A stream starts with its Op and a number, which for most is a port.
type Op byte

// The purposes of a stream.
const (
	// Connect, from the guest, carries a connection that a job made to the port.
	// From the host, it asks for one: the guest answers with one byte if it has connected.
	Connect Op = iota + 1
	// ListPorts asks for the job's listening ports. The answer has two bytes for each.
	ListPorts
	// Forward asks the guest to tunnel one more port. It answers with one byte if it does.
	Forward
	// Unforward undoes Forward.
	Unforward
	// ReadFiles is followed by a gob-encoded list of Wanted. The answer has a Data frame for each: empty if the file is as it
	// was or cannot be read, and otherwise its Stamp and then its start. The guest answers until the next Prepare.
	ReadFiles

	// The streams by which a job reaches allowed hosts without a proxy setting. The guest starts both.

	// Reach carries a connection that a job made to a service's address, which follows the head.
	Reach
	// Lookup carries a DNS query, whose length stands in the head for the port. The answer is a count in
	// one byte, that many addresses for the guest to listen on, and the DNS reply.
	Lookup

	// The streams with which the host reaches a running command. The guest answers with one byte once it has
	// found the command, and the host, if that is still the job that it means, sends an Argument. A second byte says that it is done,
	// and is 0 but for Unechoed.

	// Input then carries the command's input, until the host closes it.
	Input
	// Resize has the terminal's columns and rows.
	Resize
	// Signal has a signal's number, for all of the job's processes.
	Signal
	// Unechoed is answered with 1 if the terminal reads whole lines and does not show them.
	Unechoed

	// The streams with which the host keeps a running job in step with its session. The
	// guest closes one without an answer if no command runs.

	// Checkpoint has a mount's index in place of a port. The answer is one byte and
	// then, if that is 1, what is new in its upper directory, in package upper's form.
	Checkpoint
	// Share is Checkpoint without pausing the job. If that disturbs the reading, the stream says so, and the next has it all.
	Share
	// Mirror is followed by a gob-encoded Updates. The answer has a Verdict for each.
	Mirror
	// ListProcesses is answered with the job's own processes, as a JSON list of Process.
	ListProcesses
	// Follow joins a stand-in to its process. The guest opens it with an index in Run.StandIns, and the host passes it on
	// with the process's id. The stand-in's side may send one byte, a signal. The other side closes it once
	// the process has ended, or has had time to act on that signal.
	Follow
)

// MaxPorts bounds the answer to ListPorts.
const MaxPorts = 256

// Open starts a stream, and sends its head and body in one piece.
func Open(session *yamux.Session, op Op, number uint16, body ...byte) (net.Conn, error) {
	stream, err := session.Open()
	if err != nil {
		return nil, err
	}
	if _, err := stream.Write(append(binary.BigEndian.AppendUint16([]byte{byte(op)}, number), body...)); err != nil {
		_ = stream.Close()
		return nil, err
	}
	return stream, nil
}

// Accept hands each stream of a session to take, until the session ends.
func Accept(session *yamux.Session, take func(net.Conn)) {
	for stream, err := session.Accept(); err == nil; stream, err = session.Accept() {
		take(stream)
	}
}

// ReadHead reads the head that Open sent.
func ReadHead(r io.Reader) (op Op, port uint16, err error) {
	var b [3]byte
	_, err = io.ReadFull(r, b[:])
	return Op(b[0]), binary.BigEndian.Uint16(b[1:]), err
}

// TunnelConfig is both ends' yamux settings. An idle sandbox sends nothing.
func TunnelConfig() *yamux.Config {
	c := yamux.DefaultConfig()
	c.EnableKeepAlive = false
	c.AcceptBacklog = 64
	c.ConnectionWriteTimeout = time.Minute
	c.StreamCloseTimeout = 10 * time.Minute
	c.LogOutput = io.Discard
	return c
}

// Splice copies both ways until both have ended, and passes a half-close on. It closes a and b.
func Splice(a, b io.ReadWriteCloser) {
	done := make(chan struct{})
	go func() {
		pour(a, b)
		close(done)
	}()
	pour(b, a)
	<-done
	_ = a.Close()
	_ = b.Close()
}

func pour(dst, src io.ReadWriteCloser) {
	_, err := io.Copy(dst, src)
	if half, ok := dst.(interface{ CloseWrite() error }); ok && err == nil {
		_ = half.CloseWrite()
		return
	}
	_ = dst.Close() // for a yamux stream this is the half-close
	if err != nil {
		_ = src.Close()
	}
}

// Resolver is where a job's DNS queries go.
var Resolver = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), 53)

// MaxQuery bounds a DNS query and its reply.
const MaxQuery = 1232

// AppendAddress adds an address in the form that ReadAddress reads.
func AppendAddress(b []byte, at netip.AddrPort) []byte {
	ip := at.Addr().As16()
	return append(append(b, ip[:]...), byte(at.Port()>>8), byte(at.Port()))
}

// ReadAddress reads an address and its port.
func ReadAddress(r io.Reader) (netip.AddrPort, error) {
	var b [18]byte
	_, err := io.ReadFull(r, b[:])
	return netip.AddrPortFrom(netip.AddrFrom16([16]byte(b[:16])).Unmap(), uint16(b[16])<<8|uint16(b[17])), err
}

// Argument is sent in big-endian order.
type Argument [2]uint16

// Window is a terminal's size, in characters.
type Window struct{ Columns, Rows uint16 }

// Process is a process of a job, as that job's ps shows it.
type Process struct {
	ID            uint16
	Name, Command string
}

const (
	// MaxProcesses bounds the answer to ListProcesses, and Run.StandIns.
	MaxProcesses = 32
	// MaxCommand is the length of the guest's one argument, which only makes room for a stand-in's command line.
	MaxCommand = 1024
)

// Updates are changes that others have made below a job's overlays. A directory comes before what it holds.
type Updates struct {
	List []Update
	// Overwrite lets an update replace what the job has changed since its last checkpoint.
	Overwrite bool
}

// Update is what one path now is.
type Update struct {
	// Mount is an index in the layout, and Path is relative to that mount.
	Mount int
	Path  string
	// Mode includes the type. It is 0 if the path is gone.
	Mode        uint32
	Size, MTime int64
	// Target is a link's text, and From where the guest finds a file's content.
	Target, From string
	// Silent says that the job's file watchers need not hear of it, so it is copied only if the job would not see it otherwise.
	Silent bool
}

// Verdict is what became of an Update.
type Verdict byte

// The verdicts.
const (
	Mirrored Verdict = iota
	// Clashed says that the job had changed the path too.
	Clashed
	Missed
)
