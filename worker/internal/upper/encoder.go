package upper

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"path"
	"strings"
)

// Encoder writes a stream entry by entry. It checks nothing, so it can also
// forge the streams that a Reader must refuse. A write error sticks, and every
// later call returns it.
type Encoder struct {
	w *bufio.Writer
	// open is set while a File's extents are being written, and end is where the last one ended.
	open bool
	end  int64
	buf  []byte
}

// NewEncoder starts a stream on w.
func NewEncoder(w io.Writer) *Encoder {
	e := &Encoder{w: bufio.NewWriterSize(w, 32<<10)}
	_ = e.send(append([]byte(magic), version))
	return e
}

// Add writes the next entry. A File's content follows through WriteAt.
func (e *Encoder) Add(entry Entry) error {
	depth, name := 0, ""
	if entry.Path != "." {
		depth, name = strings.Count(entry.Path, "/")+1, path.Base(entry.Path)
	}
	var flags byte
	if entry.Opaque {
		flags |= flagOpaque
	}
	if entry.Linked {
		flags |= flagLinked
	}
	if entry.Metadata != "" {
		flags |= flagMetadata
	}
	b := append(e.endFile(), byte(entry.Kind), flags)
	b = binary.AppendUvarint(b, uint64(depth))
	b = appendString(b, name)
	b = binary.AppendUvarint(b, uint64(entry.Mode))
	b = binary.AppendVarint(b, entry.ModTime.Unix())
	b = binary.AppendUvarint(b, uint64(entry.ModTime.Nanosecond()))
	b = binary.AppendUvarint(b, uint64(entry.Size))
	b = appendString(b, entry.Target)
	if entry.Metadata != "" {
		b = appendString(b, entry.Metadata)
	}
	e.open, e.end = entry.Kind == File, 0
	return e.send(b)
}

var zeros [4096]byte

// WriteAt adds content to the last File, at rising offsets. Blocks of zeros are left out.
func (e *Encoder) WriteAt(p []byte, offset int64) (int, error) {
	start := 0
	for at := 0; at < len(p); {
		next := min(at+len(zeros), len(p))
		hole := bytes.Equal(p[at:next], zeros[:next-at])
		if hole || next-start > maxExtent {
			if err := e.extent(p[start:at], offset+int64(start)); err != nil {
				return start, err
			}
			if start = at; hole {
				start = next
			}
		}
		at = next
	}
	if err := e.extent(p[start:], offset+int64(start)); err != nil {
		return start, err
	}
	return len(p), nil
}

func (e *Encoder) extent(p []byte, offset int64) error {
	if len(p) == 0 {
		return nil
	}
	b := binary.AppendUvarint(e.buf[:0], uint64(len(p)))
	_ = e.send(binary.AppendUvarint(b, uint64(offset-e.end)))
	e.end = offset + int64(len(p))
	_, err := e.w.Write(p)
	return err
}

// Close ends the stream. It leaves the underlying writer open.
func (e *Encoder) Close() error {
	_ = e.send(append(e.endFile(), markEnd))
	return e.w.Flush()
}

// fail ends the stream with the cause, so that the host can name it.
func (e *Encoder) fail(cause error) {
	reason := cause.Error()
	_ = e.send(appendString(append(e.endFile(), markFailed), reason[:min(len(reason), MaxPath)]))
	_ = e.w.Flush()
}

func (e *Encoder) endFile() []byte {
	if !e.open {
		return e.buf[:0]
	}
	e.open = false
	return append(e.buf[:0], 0)
}

func (e *Encoder) send(b []byte) error {
	e.buf = b
	_, err := e.w.Write(b)
	return err
}

func appendString(b []byte, s string) []byte {
	return append(binary.AppendUvarint(b, uint64(len(s))), s...)
}
