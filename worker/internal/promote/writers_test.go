//go:build linux

package promote

import (
	"fmt"
	"os"
	"testing"

	ot "github.com/airlock/airlock/worker/internal/changeset/overlaytest"
)

func TestAWriterIsFoundAmongManyFiles(t *testing.T) {
	var files []ot.Op
	for i := range 2 * manyFiles {
		files = append(files, ot.Write(fmt.Sprintf("many/%03d", i), ""))
	}
	w := usual(t, files...)
	w.watched("job", list(ot.Remove("many")), func() {})
	for _, name := range []string{"many/000", "many/257", "many/511"} {
		var writer *os.File
		open := func() (err error) {
			writer, err = os.OpenFile(w.ws+"/"+name, os.O_WRONLY, 0)
			return err
		}
		ot.Check(t, open())
		w.refuses(w.tryCheck, "job", name)
		ot.Check(t, writer.Close())

		// It may also come between the check and the move.
		w.checkpoint = func(point string) error {
			if point == "wrote journal" {
				return open()
			}
			return nil
		}
		w.refuses(w.tryApply, "job", name)
		ot.Check(t, writer.Close())
	}
	w.checkpoint = func(string) error { return nil }
	w.apply("job")
}
