package wire

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"
)

// Kind is a frame's type.
type Kind byte

// The frames that a guest sends.
const (
	// Ready holds one byte, the guest's Version.
	Ready Kind = iota + 1
	Started
	Stdout
	Stderr
	// Exited holds an Exit.
	Exited
	// State holds the shell's directory and then its NAME=value pairs, each ended by a NUL.
	State
	// Upper opens the upper directory of the mount whose index it holds, in two bytes.
	Upper
	Data
	End
	Done
	// Failed holds a Cause and a sentence. The command has not run.
	Failed
	// Prepared says that a Prepare is done. If it failed, the Run will say why. It holds a byte if the guest uses Request.Watches.
	Prepared
	// Lingers holds the Exit of a command whose other processes go on.
	Lingers
)

// Causes of a Failed frame.
const (
	CauseSetup byte = iota
	CauseCwd
	CauseJob
)

// MaxFrame is the most that a frame holds, in bytes.
const MaxFrame = 1 << 20

const headerSize = 5

// ErrMalformed says that the guest broke the protocol.
var ErrMalformed = errors.New("the sandbox sent a malformed message")

// Writer buffers frames. An error sticks, and Flush returns it.
type Writer struct{ w *bufio.Writer }

// NewWriter writes frames to w.
func NewWriter(w io.Writer) *Writer { return &Writer{bufio.NewWriterSize(w, 80<<10)} }

// Add buffers one frame of at most MaxFrame bytes.
func (w *Writer) Add(kind Kind, body []byte) {
	header := [headerSize]byte{byte(kind)}
	binary.BigEndian.PutUint32(header[1:], uint32(len(body)))
	_, _ = w.w.Write(header[:])
	_, _ = w.w.Write(body)
}

// Write adds p as Data frames.
func (w *Writer) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		n := min(len(rest), 64<<10)
		w.Add(Data, rest[:n])
		rest = rest[n:]
	}
	_, err := w.w.Write(nil)
	return len(p), err
}

// Flush sends what is buffered.
func (w *Writer) Flush() error { return w.w.Flush() }

// Reader reads untrusted frames, and never holds more than one.
type Reader struct {
	r   *bufio.Reader
	buf []byte
}

// NewReader reads frames from r.
func NewReader(r io.Reader) *Reader { return &Reader{r: bufio.NewReaderSize(r, 16<<10)} }

// Next returns the next frame. Its body is valid until the next call.
func (r *Reader) Next() (Kind, []byte, error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(r.r, header[:]); err != nil {
		return 0, nil, err
	}
	kind, size := Kind(header[0]), binary.BigEndian.Uint32(header[1:])
	if kind < Ready || kind > Lingers || size > MaxFrame {
		return 0, nil, fmt.Errorf("%w: a frame of type %d and %d bytes", ErrMalformed, kind, size)
	}
	if int(size) > cap(r.buf) {
		r.buf = make([]byte, size)
	}
	body := r.buf[:size]
	if _, err := io.ReadFull(r.r, body); err != nil {
		return 0, nil, err
	}
	return kind, body, nil
}

// Limit is a limit that the guest watches.
type Limit uint8

// The values of Exit.Limit.
const (
	NoLimit Limit = iota
	ProcessLimit
	MemoryLimit
	DiskLimit
)

// Exit says how the command ended. None of its processes is left.
type Exit struct {
	Code       uint8
	Limit      Limit
	Stragglers uint32
	Time       time.Duration
}

// Bytes is the body of an Exited frame.
func (e Exit) Bytes() []byte {
	b := binary.BigEndian.AppendUint32([]byte{e.Code, byte(e.Limit)}, e.Stragglers)
	return binary.BigEndian.AppendUint64(b, uint64(e.Time))
}

// ParseExit reads the body of an Exited frame.
func ParseExit(b []byte) (Exit, error) {
	if len(b) != 14 {
		return Exit{}, fmt.Errorf("%w: an exit of %d bytes", ErrMalformed, len(b))
	}
	e := Exit{b[0], Limit(b[1]), binary.BigEndian.Uint32(b[2:]), time.Duration(binary.BigEndian.Uint64(b[6:]))}
	if e.Limit > DiskLimit || e.Time < 0 || e.Stragglers > 1<<22 {
		return Exit{}, fmt.Errorf("%w: an exit that is out of range", ErrMalformed)
	}
	return e, nil
}
