package filejob

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aymanbagabas/go-udiff"

	"github.com/airlock/airlock/internal/protocol"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func run(dir string, q *pb.Request) error {
	bash := exec.Command("bash", "-c", q.Command)
	bash.Dir, bash.Stdin = dir, bytes.NewReader(protocol.Bytes(q.Stdin, q.StdinBase64))
	return bash.Run()
}

func TestWriteAndSpliceAreExact(t *testing.T) {
	const name = "-it's/a \"$name\"\n: x"
	for _, c := range [][2]string{
		{"", "new"}, {"old", ""}, {"a\nb\nc", "a\nB\nc\n"}, {"a\r\nb\r\n", "first\r\na\r\n"}, {"\xff\x00\n1\n2\n3\n", "\xfe\x00\n1\n2\nthree\n"},
	} {
		dir := t.TempDir()
		write, errWrite := Write(name, []byte(c[0]))
		splice, errSplice := Splice(name, len(c[0]), udiff.Lines(c[0], c[1]))
		if errWrite != nil || errSplice != nil || run(dir, write) != nil || run(dir, splice) != nil {
			t.Fatalf("%q: %v, %v", c, errWrite, errSplice)
		}
		stale := run(dir, splice)
		if got, _ := os.ReadFile(filepath.Join(dir, name)); len(c[0]) != len(c[1]) && (stale == nil || string(got) != c[1]) {
			t.Errorf("%q became %q, and a second splice gave %v", c, got, stale)
		}
	}
}

func TestOnlyTheChangedLinesOfASecretFileTravel(t *testing.T) {
	q, err := Replace(".env", []byte("KEY=decoy\nA=1\n"), []byte("KEY=decoy\nA=2\n"))
	if err != nil || q.Stdin != "A=2\n" || strings.Contains(q.Command, "decoy") {
		t.Errorf("%v, %v", q, err)
	}
	if _, err := Write("big", make([]byte, maxContent+1)); protocol.AsRefusal(err).GetCode() != pb.CodeTooLarge {
		t.Error(err)
	}
}

func TestSpliceIsExactWithBusyBox(t *testing.T) {
	const before, after = "a\nb\nc\n", "A\nb\nC\n"
	dir, bin := t.TempDir(), t.TempDir()
	q, err := Splice("f", len(before), udiff.Lines(before, after))
	if err := errors.Join(err, os.WriteFile(dir+"/f", []byte(before), 0o600), exec.Command("busybox", "--install", "-s", bin).Run()); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", bin+":"+os.Getenv("PATH"))
	err = run(dir, q)
	if got, _ := os.ReadFile(dir + "/f"); err != nil || string(got) != after {
		t.Errorf("%q, %v", got, err)
	}
}
