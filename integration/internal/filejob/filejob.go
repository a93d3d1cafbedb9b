// Package filejob writes a file tool's change as a job, so that it meets the
// policy, the gate and the audit as a command does, and reads as one to reviewers.
package filejob

import (
	"fmt"
	"path"
	"strings"

	"github.com/aymanbagabas/go-udiff"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/secrets"
	"github.com/airlock/airlock/internal/shell"
	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

const (
	// maxContent leaves room for the rest of a request.
	maxContent = 500 << 10
	// maxPlaces keeps a splice's script within what a request holds.
	maxPlaces = 1000
)

// Operand keeps a file's name from being read as an option.
func Operand(name string) string {
	if strings.HasPrefix(name, "-") {
		return "./" + name
	}
	return name
}

func word(name string) string { return shell.Quote(Operand(name)) }

func request(verb, name, script string) *pb.Request {
	return &pb.Request{Command: script, Reason: verb + " " + text.Clip(name, 1000)}
}

// Write creates or replaces a file, and the directories above it.
func Write(name string, content []byte) (*pb.Request, error) {
	script := "cat > " + word(name)
	if dir := path.Dir(name); dir != "." {
		script = "mkdir -p " + word(dir) + " && " + script
	}
	return withInput(request("Write", name, script), name, content)
}

// Replace changes a file whose content is known. Of a large file, or one with
// secrets, only the lines that change travel.
func Replace(name string, before, after []byte) (*pb.Request, error) {
	if len(after) > maxContent || secrets.SecretFile(name) {
		return Splice(name, len(before), udiff.Lines(string(before), string(after)))
	}
	return withInput(request("Edit", name, "cat > "+word(name)), name, after)
}

// Splice makes edits, which are in order, to a file of that size. It fails if the size is another.
func Splice(name string, size int, edits []udiff.Edit) (*pb.Request, error) {
	if len(edits) > maxPlaces {
		return nil, protocol.Refusal(pb.CodeTooLarge, "the edit changes %s in over %d places; use a shell command such as sed", text.Line(name), maxPlaces)
	}
	var script strings.Builder
	var input []byte
	fmt.Fprintf(&script, "# Edit %s in %s\n(set -e; file=%s; draft=$(mktemp); trap 'rm \"$draft\"' EXIT\n", text.Line(name), text.Count(int64(len(edits)), "place"), word(name))
	// Unlike dd, BusyBox's head reads more than it prints, which the next edit would then lack.
	script.WriteString("take() { dd bs=64K iflag=fullblock,count_bytes status=none count=$1; }\n")
	fmt.Fprintf(&script, "[ $(wc -c < \"$file\") = %d ] || { echo 'the file has changed; read it again' >&2; exit 1; }\n{\n", size)
	at := 0
	for _, e := range edits {
		fmt.Fprintf(&script, "take %d <&3; take %d <&3 >/dev/null; take %d\n", e.Start-at, e.End-e.Start, len(e.New))
		at, input = e.End, append(input, e.New...)
	}
	script.WriteString("cat <&3\n} 3< \"$file\" > \"$draft\"\ncat \"$draft\" > \"$file\")")
	return withInput(request("Edit", name, script.String()), name, input)
}

// Occurrences lists the edits that replace old, which is not empty, wherever it occurs.
func Occurrences(content, old, replacement string) (edits []udiff.Edit) {
	for at := 0; ; {
		i := strings.Index(content[at:], old)
		if i < 0 {
			return edits
		}
		edits = append(edits, udiff.Edit{Start: at + i, End: at + i + len(old), New: replacement})
		at += i + len(old)
	}
}

func withInput(q *pb.Request, name string, input []byte) (*pb.Request, error) {
	if len(input)+len(q.Command) > maxContent {
		return nil, protocol.Refusal(pb.CodeTooLarge, "the new text of %s has %d bytes and the limit is %d; write it in parts", text.Line(name), len(input), maxContent)
	}
	if q.Stdin, q.StdinBase64 = protocol.Text(input); len(q.StdinBase64) > 0 {
		q.Stdin = ""
	}
	return q, nil
}

// Remove deletes a file, or with recursive a tree.
func Remove(name string, recursive bool) *pb.Request {
	if recursive {
		return request("Delete", name, "rm -rf "+word(name))
	}
	return request("Delete", name, "rm -df "+word(name))
}

// Move renames a file, and creates the directories above its new name.
func Move(from, to string) *pb.Request {
	return request("Move", from, "mkdir -p "+word(path.Dir(to))+" && mv -T "+word(from)+" "+word(to))
}

// MakeDirectory creates a directory and those above it.
func MakeDirectory(name string) *pb.Request {
	return request("Create", name, "mkdir -p "+word(name))
}
