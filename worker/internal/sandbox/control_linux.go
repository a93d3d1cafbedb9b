package sandbox

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"syscall"
	"time"

	"github.com/airlock/airlock/worker/internal/wire"
)

// OpenInput returns the input of a job with Job.OpenStdin. It may be called once.
// A write waits while the job does not read, and fails once it has ended.
func (r Running) OpenInput() (io.WriteCloser, error) {
	stream, _, err := r.control(wire.Input, wire.Argument{})
	if err != nil {
		return nil, err
	}
	_ = stream.SetDeadline(time.Time{})
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.conns == nil {
		return nil, errors.Join(ErrEnded, stream.Close())
	}
	r.conns[stream] = true // however many connections the job has
	return stream, nil
}

// Resize sets the size of the job's terminal.
func (r Running) Resize(to Window) error {
	_, err := r.tell(wire.Resize, wire.Argument{to.Columns, to.Rows})
	return err
}

// Signal sends a signal to all of the job's processes.
func (r Running) Signal(number syscall.Signal) error {
	_, err := r.tell(wire.Signal, wire.Argument{uint16(number)})
	return err
}

// TakesPassword reports whether the job has a terminal that now reads a line without showing it.
func (r Running) TakesPassword() (bool, error) {
	if r.run.job.Terminal == nil {
		return false, nil
	}
	answer, err := r.tell(wire.Unechoed, wire.Argument{})
	return answer == 1, err
}

func (r Running) tell(op wire.Op, argument wire.Argument) (answer byte, err error) {
	stream, answer, err := r.control(op, argument)
	if err == nil {
		_ = stream.Close()
	}
	return answer, err
}

// control asks until the guest has found the command, which it announces before it starts it.
func (r Running) control(op wire.Op, argument wire.Argument) (net.Conn, byte, error) {
	var answer [1]byte
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		stream, err := r.ask(op, 0, time.Until(deadline))
		if err != nil {
			break
		}
		answered := func() bool {
			_, err := io.ReadFull(stream, answer[:])
			return err == nil
		}
		// If the job has ended meanwhile, the command may be the next job's.
		found := answered()
		if found && r.running() && binary.Write(stream, binary.BigEndian, argument) == nil && answered() {
			return stream, answer[0], nil
		}
		if _ = stream.Close(); found {
			break
		}
	}
	return nil, 0, ErrEnded
}
