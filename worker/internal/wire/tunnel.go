package wire

import (
	"encoding/binary"
	"io"
	"time"

	"github.com/hashicorp/yamux"
)

// Op is the purpose of a tunnel stream. A stream starts with its Op and a port.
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
)

// MaxPorts bounds the answer to ListPorts.
const MaxPorts = 256

// WriteHead starts a stream.
func WriteHead(w io.Writer, op Op, port uint16) error {
	_, err := w.Write(binary.BigEndian.AppendUint16([]byte{byte(op)}, port))
	return err
}

// ReadHead reads what WriteHead wrote.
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
