package wire

// Wanted is a file in the job's view, with the stamp at which it was last read.
type Wanted struct {
	Path  string
	Stamp Stamp
}

// Stamp changes when a file does. It is zero for a file that has changed too lately to tell.
type Stamp [24]byte

// Ahead is how many bytes of later frames have arrived already.
func (r *Reader) Ahead() int { return r.r.Buffered() }

// FrameSize is how many bytes a frame with this body takes.
func FrameSize(body []byte) int { return headerSize + len(body) }
