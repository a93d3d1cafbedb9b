package sandbox

import (
	"encoding/binary"
	"fmt"
	"io"
	"maps"

	"github.com/airlock/airlock/worker/internal/wire"
)

// answer reads a guest's answer to one Run, as untrusted input: frames must come in order, and no more is passed on than
// the job's limits allow.
type answer struct {
	frames *wire.Reader
	job    *Job
	cwd    string
	roots  map[int]string // the upper directories that may still come
	room   int64          // for those, in bytes
	output int64

	// started and exited are told of those frames, and limit of a limit that was passed.
	// If exited returns false, no more is read.
	started func()
	exited  func(wire.Exit) bool
	limit   func(string)
	// lingers is told of that frame, reads the results that follow, and reports whether to read on. It is nil if none may come.
	lingers func(wire.Exit) (bool, error)
	// progress is told of each piece of an upper directory.
	progress func()
	written  *writtenFiles
	// caughtUp is how many bytes of frames had arrived, but were unread, when written last caught up.
	caughtUp int

	state    []byte
	finished bool // the guest has said all, and waits for the next request
}

// callerError is the error of one of the job's callbacks, as opposed to the sandbox's.
type callerError struct{ error }

func (e callerError) Unwrap() error { return e.error }

func outOfTurn(kind wire.Kind) error {
	return fmt.Errorf("%w: a frame of type %d out of turn", wire.ErrMalformed, kind)
}

func (a *answer) read() error {
	a.roots = maps.Clone(a.roots)
	for running := false; ; {
		kind, body, err := a.frames.Next()
		if err == nil && running {
			a.catchUp(kind, body)
		}
		switch {
		case err != nil:
			return err
		case kind == wire.Failed && len(body) > 0:
			return a.failure(body[0], string(body[1:min(len(body), 4096)]))
		case kind == wire.Started && !running:
			running = true
			a.started()
		case kind == wire.Stdout && running:
			err = a.write(a.job.Stdout, body)
		case kind == wire.Stderr && running:
			err = a.write(a.job.Stderr, body)
		case kind == wire.State && running && a.state == nil && a.job.CaptureState:
			a.state = append([]byte{}, body...)
		case kind == wire.Lingers && running && a.lingers != nil:
			a.caughtUp = 0
			if goesOn, err := a.readLingering(body); !goesOn {
				return err
			}
		case kind == wire.Exited && running:
			exit, err := wire.ParseExit(body)
			if err != nil || !a.exited(exit) {
				return err
			}
			return a.readResults()
		default:
			return outOfTurn(kind)
		}
		if err != nil {
			return err
		}
	}
}

// catchUp looks at the written files once for the frames that arrive together.
func (a *answer) catchUp(kind wire.Kind, body []byte) {
	if a.caughtUp -= wire.FrameSize(body); a.caughtUp < 0 {
		a.caughtUp = a.frames.Ahead()
		a.written.catchUp(kind == wire.Stdout || kind == wire.Stderr)
	}
}

func (a *answer) failure(cause byte, text string) error {
	switch cause {
	case wire.CauseCwd:
		a.finished = true
		return callerError{&CwdError{a.cwd, text}}
	case wire.CauseJob:
		a.finished = true
		return callerError{fmt.Errorf("%w: %s", ErrBadJob, text)}
	}
	return callerError{fmt.Errorf("%w: %s", ErrUnavailable, text)}
}

func (a *answer) write(w io.Writer, data []byte) error {
	if left := a.job.Output - a.output; a.job.Output > 0 && int64(len(data)) > left {
		data = data[:left]
		a.limit(LimitOutput)
	}
	if a.output += int64(len(data)); w == nil || len(data) == 0 {
		return nil
	}
	if _, err := w.Write(data); err != nil {
		return callerError{fmt.Errorf("keep the job's output: %w", err)}
	}
	return nil
}

func (a *answer) readResults() error {
	for {
		kind, body, err := a.frames.Next()
		switch {
		case err != nil:
			return err
		case kind == wire.Done:
			a.finished = true
			return nil
		case kind == wire.Upper && len(body) == 2 && a.job.Collect != nil:
			if err := a.collect(int(binary.BigEndian.Uint16(body))); err != nil {
				return err
			}
		default:
			return outOfTurn(kind)
		}
	}
}

func (a *answer) collect(mount int) error {
	root, ok := a.roots[mount]
	if !ok {
		return fmt.Errorf("%w: an upper directory for mount %d", wire.ErrMalformed, mount)
	}
	delete(a.roots, mount)
	stream := &upperStream{answer: a}
	if err := a.job.Collect(root, stream); err != nil && (stream.err == nil || stream.err == io.EOF) {
		return callerError{fmt.Errorf("collect the changes to %s: %w", root, err)}
	}
	_, err := io.Copy(io.Discard, stream)
	return err
}

// upperStream reads Data frames up to their End.
type upperStream struct {
	*answer
	rest []byte
	err  error
}

func (s *upperStream) Read(p []byte) (int, error) {
	for len(s.rest) == 0 && s.err == nil {
		s.progress()
		kind, body, err := s.frames.Next()
		s.room -= int64(len(body))
		switch {
		case err == io.EOF:
			s.err = io.ErrUnexpectedEOF
		case err != nil:
			s.err = err
		case kind == wire.End:
			s.err = io.EOF
		case kind != wire.Data || len(body) == 0:
			s.err = outOfTurn(kind)
		case s.room < 0:
			s.err = fmt.Errorf("%w: more changes than the disk limit has room for", wire.ErrMalformed)
		default:
			s.rest = body
		}
	}
	if len(s.rest) == 0 {
		return 0, s.err
	}
	n := copy(p, s.rest)
	s.rest = s.rest[n:]
	return n, nil
}
