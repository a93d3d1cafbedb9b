package upper

import (
	"errors"
	"io"
	"path"
	"strings"
	"time"
)

// Nest copies a stream, with its root moved to the relative path dir of a larger directory.
func Nest(w io.Writer, r io.Reader, dir string) error {
	in, out := NewReader(r), NewEncoder(w)
	at := "."
	for name := range strings.SplitSeq(dir, "/") {
		if err := out.Add(Entry{Kind: Dir, Path: at, Mode: 0o755, ModTime: time.Now()}); err != nil {
			return err
		}
		at = path.Join(at, name)
	}
	for {
		e, err := in.Next()
		if errors.Is(err, io.EOF) {
			return out.Close()
		} else if err != nil {
			return err
		}
		if e.Path = path.Join(dir, e.Path); e.Kind == Hardlink {
			e.Target = path.Join(dir, e.Target)
		}
		for err = out.Add(e); err == nil; {
			offset, data, errRead := in.Extent()
			if err = errRead; err == nil {
				_, err = out.WriteAt(data, offset)
			}
		}
		if !errors.Is(err, io.EOF) {
			return err
		}
	}
}
