package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/show"
	"github.com/airlock/airlock/producer/client"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

var errDetached = errors.New("the user has left the job")

// terminal joins this process's streams, window and signals to a job.
type terminal struct {
	*app
	client *client.Client
	id     string
	// tty says that the job has a terminal, and types that this user may type into it.
	tty, types bool
	// started says that this process has sent the job, so that the end of its input is the job's too.
	started bool
	// stays turns off the keys that detach from the job.
	stays bool
	// guard, if set, watches the screen for a prompt about the job's changes.
	guard *show.Guard
	// from is the offset at which to start copying output. The first replay bytes were written before the user joined.
	from   client.Offsets
	replay int64
}

// window returns the size of the user's terminal, or zeros.
func (a *app) window() (columns, rows int) {
	for _, stream := range []any{a.stdout, a.stdin, a.stderr} {
		if file, ok := stream.(*os.File); ok {
			if columns, rows, err := term.GetSize(int(file.Fd())); err == nil {
				return columns, rows
			}
		}
	}
	return 0, 0
}

// startInTerminal sends a request for a terminal like the user's, and does not wait for the job.
func (a *app) startInTerminal(ctx context.Context, agent *client.Client, q *pb.Request) (*pb.Result, error) {
	columns, rows := a.window()
	q.Tty, q.Columns, q.Rows, q.Wait = true, int32(columns), int32(rows), "0s"
	return agent.Run(context.WithoutCancel(ctx), q) // without the id, the job could not be found
}

// follow returns when the job has settled. With an error it returns the job as it was given.
func (t terminal) follow(ctx context.Context, r *pb.Result) (*pb.Result, error) {
	if r.Id == "" { // it was refused
		return r, nil
	}
	ctx, leave := context.WithCancelCause(ctx)
	defer leave(nil)
	signal.Ignore(syscall.SIGPIPE) // which would leave the terminal raw
	signals := make(chan os.Signal, 8)
	if t.types && t.tty {
		signal.Notify(signals, os.Interrupt, syscall.SIGQUIT, syscall.SIGWINCH)
		defer signal.Stop(signals)
	}
	now, err := t.awaitStart(ctx, r, signals)
	if err != nil {
		return r, err
	}
	out := t.stdout
	if t.json {
		out = t.stderr
	}
	if t.types && now.Active() {
		if t.tty && show.Terminal(t.stdin) {
			fd := int(t.stdin.(*os.File).Fd())
			before, err := term.MakeRaw(fd)
			if err != nil {
				return r, err
			}
			defer func() { _ = term.Restore(fd, before) }()
		}
		typed := make(chan []byte, 64)
		go t.passSignals(ctx, signals)
		go t.readInput(ctx, typed, leave)
		go t.passInput(ctx, typed, leave)
	} else {
		t.replay = math.MaxInt64 // no answer would reach the job
	}
	if t.tty && show.Terminal(out) {
		if t.guard != nil {
			out = t.guard.Watch(out)
		}
		screen := show.NewScreen(out, t.replay)
		defer screen.Close(t.stdin)
		out = screen
	}
	settled, err := t.client.Join(ctx, t.id, t.from, out, t.stderr)
	if t.started && errors.Is(err, syscall.EPIPE) { // as for any command whose reader has gone
		return t.client.Cancel(ctx, t.id)
	}
	if err != nil {
		return r, cmp.Or(context.Cause(ctx), err)
	}
	return settled, nil
}

// awaitStart leaves the keyboard as it is while the job is queued, so that Ctrl-C can cancel it.
func (t terminal) awaitStart(ctx context.Context, r *pb.Result, signals <-chan os.Signal) (_ *pb.Result, err error) {
	for pause := 2 * time.Millisecond; err == nil && r.Status == pb.StatusQueued; pause = min(2*pause, 250*time.Millisecond) {
		select {
		case received := <-signals:
			if received != syscall.SIGWINCH && t.started {
				return t.client.Cancel(ctx, t.id)
			} else if received != syscall.SIGWINCH {
				return nil, errDetached
			}
		case <-time.After(pause):
		}
		r, err = t.client.Show(ctx, t.id)
	}
	return r, err
}

// readInput closes typed at the end of the input. It sends nil if the user leaves.
func (t terminal) readInput(ctx context.Context, typed chan<- []byte, leave func(error)) {
	var keys show.Keys
	for byHand := t.tty && show.Terminal(t.stdin); ; {
		if byHand && !awaitKey(ctx, t.stdin.(*os.File)) {
			return
		}
		data := make([]byte, 32<<10)
		n, err := t.stdin.Read(data)
		data, detach := data[:n], false
		if byHand && !t.stays {
			data, detach = keys.Scan(data)
		}
		if len(data) > 0 {
			typed <- data
		}
		switch {
		case detach:
			time.AfterFunc(time.Second, func() { leave(errDetached) }) // the job may not be reading
			typed <- nil
		case err == nil:
			continue
		case byHand: // it has hung up
			leave(errDetached)
		case !errors.Is(err, io.EOF):
			leave(err)
		default:
			close(typed)
		}
		return
	}
}

// awaitKey waits for a key, and reports whether the job still takes it. A blocked read would steal a key from a later prompt.
func awaitKey(ctx context.Context, keyboard *os.File) bool {
	for fd := int(keyboard.Fd()); ; {
		var ready unix.FdSet
		ready.Set(fd)
		if _, err := unix.Select(fd+1, &ready, nil, nil, nil); !errors.Is(err, unix.EINTR) { // macOS cannot poll a terminal
			return ctx.Err() == nil
		}
	}
}

func (t terminal) passInput(ctx context.Context, typed <-chan []byte, leave func(error)) {
	check := func(err error) {
		// Once the job has ended, or its input has, there is still output to wait for.
		if err != nil && protocol.AsRefusal(err).Code != pb.CodeWrongState {
			leave(err)
		}
	}
	for data := range typed {
		// Keys that were typed during the last round trip are sent together in the next.
		leaves := data == nil
		for !leaves && len(typed) > 0 && len(data) < protocol.ChunkSize {
			more := <-typed
			data, leaves = append(data, more...), more == nil
		}
		check(t.client.Input(ctx, t.id, data))
		if leaves {
			leave(errDetached)
		}
	}
	if t.started || show.Terminal(t.stdin) { // where Ctrl-D has ended it
		check(t.client.CloseInput(ctx, t.id))
	}
}

// passSignals forwards signals and window sizes to the job. It ignores failures, which the job's end or the next key shows.
func (t terminal) passSignals(ctx context.Context, signals <-chan os.Signal) {
	resize := func() {
		if columns, rows := t.window(); t.tty && columns > 0 && rows > 0 {
			_ = t.client.Resize(ctx, t.id, columns, rows)
		}
	}
	resize()
	if t.tty && t.from.Stdout > 0 {
		_ = t.client.Signal(ctx, t.id, "WINCH") // so that an editor draws what the replay lacks
	}
	for {
		select {
		case <-ctx.Done():
			return
		case received := <-signals:
			if received == syscall.SIGWINCH {
				resize()
			} else {
				_ = t.client.Signal(ctx, t.id, unix.SignalName(received.(syscall.Signal)))
			}
		}
	}
}
