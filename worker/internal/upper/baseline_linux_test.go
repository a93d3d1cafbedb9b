package upper_test

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/worker/internal/upper"
)

func TestABaselineSendsEachChangeOnce(t *testing.T) {
	dir := t.TempDir()
	at := func(rel string) string { return filepath.Join(dir, rel) }
	write := func(rel, content string) error {
		return errors.Join(os.MkdirAll(filepath.Dir(at(rel)), 0o755), os.WriteFile(at(rel), []byte(content), 0o644))
	}
	b := upper.NewBaseline(dir, 0o700)
	sends := func(err error, want string) {
		t.Helper()
		var stream bytes.Buffer
		outdated := b.Outdated()
		if err := errors.Join(err, b.Write(&stream)); err != nil {
			t.Fatal(err)
		}
		var got []string
		for in := upper.NewReader(&stream); ; {
			e, err := in.Next()
			if errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				t.Fatal(err)
			}
			got = append(got, map[upper.Kind]string{upper.Whiteout: "-"}[e.Kind]+e.Path)
		}
		if strings.Join(got, " ") != want || outdated != (want != ".") {
			t.Errorf("sent %q, want %q; outdated: %v", got, want, outdated)
		}
	}
	sends(errors.Join(write("d/a", "1"), write("d/b", "1"), write("e/c", "1")), ". d d/a d/b e e/c")
	sends(nil, ".")
	sends(errors.Join(write("d/a", "22"), os.RemoveAll(at("e"))), ". d d/a -e")
	sends(nil, ".")
	if !b.Has("e/c", 0, 0, 0) || b.Has("d/b", 0, 0, 0) {
		t.Error("it does not know what it has sent")
	}

	err := errors.Join(write("new/mirrored", "1"), write("d/b", "own"))
	b.Accept("new/mirrored")
	if b.Changed("new/mirrored") || !b.Changed("d/b") {
		t.Error("it takes a mirrored file for the job's, or the reverse")
	}
	sends(err, ". d d/b")

	// The job gets to two of three mirrored files before they are accepted.
	mirrored := time.Unix(1e9, 1)
	err = errors.Join(write("kept", "1"), os.Chtimes(at("kept"), mirrored, mirrored), write("rewritten", "2"))
	for _, rel := range []string{"kept", "removed", "rewritten"} {
		b.AcceptFile(rel, unix.S_IFREG|0o644, 1, mirrored.UnixNano())
	}
	sends(err, ". -removed rewritten")
}

// growingLog adds a line to a file whenever a piece of the stream arrives.
type growingLog struct {
	bytes.Buffer
	log *os.File
}

func (g *growingLog) Write(p []byte) (int, error) {
	if _, err := g.log.WriteString("line\n"); err != nil {
		return 0, err
	}
	return g.Buffer.Write(p)
}

func TestABaselineKnowsALogAsItWasSent(t *testing.T) {
	dir := t.TempDir()
	log, err := os.Create(filepath.Join(dir, "log"))
	// The large file is sent after the scan, and before the log.
	if err = errors.Join(err, os.WriteFile(filepath.Join(dir, "large"), bytes.Repeat([]byte("x"), 4<<20), 0o644)); err != nil {
		t.Fatal(err)
	}
	b, stream := upper.NewBaseline(dir, 0o700), &growingLog{log: log}
	if err := errors.Join(b.Write(stream), log.Close()); err != nil {
		t.Fatal(err)
	}
	for in := upper.NewReader(stream); ; {
		e, err := in.Next()
		if err != nil {
			t.Fatal(err)
		}
		if e.Path == "log" {
			if e.Size == 0 || !b.Has("log", unix.S_IFREG|e.Mode, e.Size, e.ModTime.UnixNano()) {
				t.Errorf("it sent %d bytes, and would take them for another job's", e.Size)
			}
			return
		}
	}
}
