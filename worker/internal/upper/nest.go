package upper

import (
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
	err := in.Each(func(e Entry) error {
		if e.Path = path.Join(dir, e.Path); e.Kind == Hardlink {
			e.Target = path.Join(dir, e.Target)
		}
		if err := out.Add(e); err != nil {
			return err
		}
		return in.Extents(func(offset int64, data []byte) error {
			_, err := out.WriteAt(data, offset)
			return err
		})
	})
	if err != nil {
		return err
	}
	return out.Close()
}
