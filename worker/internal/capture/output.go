// Package capture keeps what a run says and does: its output, exact to the
// byte but for masked secrets, and its activity. Memory is bounded however much there is of either.
package capture

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"slices"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/airlock/airlock/internal/secrets"
)

const (
	// end is how much of a long output's head, and of its tail, a result holds.
	end = 16 << 10
	// margin is kept beyond each cut, so that a secret across it is recognised.
	margin = secrets.Context
)

// Output is one stream of a run. Most commands are brief and say little, so it
// touches the disk only once it outgrows a result, or is told to Spill.
type Output struct {
	path   string
	live   func(offset int64, data []byte)
	masker func() *secrets.Masker

	mu         sync.Mutex
	head, tail []byte
	size       int64
	spill      bool
	file       *os.File
	hash       hash.Hash
	scanner    secrets.Scanner
	stream     secrets.Stream
	// settling is set if someone types in answer to the stream.
	settling *time.Timer
	// pausing runs while the stream holds something back.
	pausing *time.Timer
	// first is the masker that the first byte met.
	first *secrets.Masker
}

// NewOutput returns a stream whose log is the file at path. Each write is also
// passed to live, unless that is nil. What the current masker knows is kept nowhere.
func NewOutput(path string, live func(offset int64, data []byte), masker func() *secrets.Masker) *Output {
	return &Output{path: path, live: live, masker: masker, hash: sha256.New()}
}

func (o *Output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.settling != nil {
		o.settling.Reset(SettleTime)
	}
	masker := o.masker()
	if o.size == 0 {
		o.first = masker
	}
	ready := o.stream.Next(masker, p)
	if len(ready) > 0 {
		o.stopPausing()
	}
	if o.pausing == nil && o.stream.Holds() {
		o.awaitPause()
	}
	if err := o.keep(ready); err != nil {
		return 0, err
	}
	return len(p), nil
}

// pauseTime is the longest that output waits which only may be wrapped or dumped.
const pauseTime = 100 * time.Millisecond

func (o *Output) awaitPause() {
	var timer *time.Timer
	timer = time.AfterFunc(pauseTime, func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		if o.pausing == timer {
			o.pausing = nil
			_ = o.keep(o.stream.Pause(o.masker())) // the next write meets the same error
		}
	})
	o.pausing = timer
}

func (o *Output) stopPausing() {
	if o.pausing != nil {
		o.pausing.Stop()
		o.pausing = nil
	}
}

// maskAgain hides what was said before it was known for a secret.
func (o *Output) maskAgain(masker *secrets.Masker) (masked bool, err error) {
	masked = masker.Mask(o.head)
	masker.Mask(o.tail)
	o.hash.Reset()
	if o.size <= 2*end {
		o.hash.Write(o.head)
		return masked, nil
	}
	return masker.Copy(io.MultiWriter(io.NewOffsetWriter(o.file, 0), o.hash), io.NewSectionReader(o.file, 0, o.size))
}

func (o *Output) keep(p []byte) error {
	if len(p) == 0 {
		return nil
	}
	if o.spill || o.size+int64(len(p)) > 2*end {
		if err := o.log(p); err != nil {
			return err
		}
	}
	_, _ = o.scanner.Write(p) // it never fails
	o.hash.Write(p)
	o.head = append(o.head, p[:min(len(p), 2*end-len(o.head))]...)
	if o.tail = append(o.tail, p[max(len(p)-end-margin, 0):]...); len(o.tail) > 2*(end+margin) {
		o.tail = o.tail[:copy(o.tail, o.tail[len(o.tail)-end-margin:])]
	}
	if o.live != nil {
		o.live(o.size, p)
	}
	o.size += int64(len(p))
	return nil
}

// log appends to the file. Until it is opened, head holds everything.
func (o *Output) log(p []byte) (err error) {
	if o.file == nil {
		if o.file, err = os.OpenFile(o.path, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600); err == nil {
			_, err = o.file.Write(o.head)
		}
	}
	if err == nil {
		_, err = o.file.Write(p)
	}
	if err != nil {
		return fmt.Errorf("keep the output: %w", err)
	}
	return nil
}

// Spill makes the output so far, and from now on, readable in the log file.
func (o *Output) Spill() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.spill = true; len(o.head) > 0 {
		_ = o.log(nil) // the next write reports it, and the result has the rest
	}
}

// SettleTime is the silence after which a line without an end counts as a prompt, or as the echo of a key.
const SettleTime = 30 * time.Millisecond

// Converse shows prompts: after each SettleTime of silence the stream gives up what little it
// has held back from the masker's doubt, and calls settled with its size.
func (o *Output) Converse(settled func(size int64)) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.settling = time.AfterFunc(SettleTime, func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		if o.settling != nil && o.keep(o.stream.Settle(o.masker())) == nil { // the next write meets the same error
			settled(o.size)
		}
	})
}

// Prompt returns the end of the output so far.
func (o *Output) Prompt() []byte {
	const longest = 256
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Clone(o.tail[max(len(o.tail)-longest, 0):])
}

// Summary is what a result says of a stream.
type Summary struct {
	// Data is all of it, or its head and tail around a line that counts the rest.
	Data          []byte
	Size, Omitted int64
	// SHA256 is of the whole stream, as the log has it.
	SHA256 []byte
	// Secrets are the kinds of credential seen anywhere in it.
	Secrets []string
	// Masked says that values of secret files were hidden in it, or any secret in Data.
	Masked bool
}

// Close ends the stream. With mask set, secrets in the summary are overwritten.
func (o *Output) Close(mask bool) (Summary, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.settling = nil
	o.stopPausing()
	masker := o.masker()
	err := o.keep(o.stream.Flush(masker))
	if err == nil && masker != nil && masker != o.first {
		var masked bool
		masked, err = o.maskAgain(masker)
		o.stream.Masked = o.stream.Masked || masked
	}
	head, tail := o.head, o.tail
	o.head = nil // a late Spill finds nothing to write
	if mask {
		plain := slices.Concat(head, tail)
		o.stream.Masked = !bytes.Equal(plain, slices.Concat(secrets.Mask(head), secrets.Mask(tail))) || o.stream.Masked
	}
	s := Summary{Data: head, Size: o.size, SHA256: o.hash.Sum(nil), Secrets: o.scanner.Kinds(), Masked: o.stream.Masked}
	if o.size > 2*end {
		cut, from := end, len(tail)-end
		for cut > end-utf8.UTFMax && !utf8.RuneStart(head[cut]) {
			cut--
		}
		for from < len(tail)-end+utf8.UTFMax && !utf8.RuneStart(tail[from]) {
			from++
		}
		s.Omitted = o.size - int64(cut+len(tail)-from)
		s.Data = slices.Concat(head[:cut], fmt.Appendf(nil, "\n[… %d bytes left out; the logs have all of it …]\n", s.Omitted), tail[from:])
	}
	switch {
	case o.file == nil:
		return s, err
	case s.Omitted == 0:
		return s, errors.Join(err, o.file.Close(), os.Remove(o.path))
	}
	return s, errors.Join(err, o.file.Close())
}
