package protocol

import (
	"strings"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"

	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Text returns bytes in the wire's two forms: as text, and exactly if the text cannot be.
func Text(data []byte) (text string, exact []byte) {
	if utf8.Valid(data) {
		return string(data), nil
	}
	return strings.ToValidUTF8(string(data), "\uFFFD"), data
}

// Bytes reverses Text.
func Bytes(text string, exact []byte) []byte {
	if len(exact) > 0 {
		return exact
	}
	return []byte(text)
}

// OutputOf returns what a result holds of "stdout" or "stderr", how much the
// command wrote there, and whether that is all of it.
func OutputOf(r *pb.Result, stream string) (data []byte, size int64, whole bool) {
	if stream == "stderr" {
		return Bytes(r.Stderr, r.StderrBase64), r.StderrBytes, r.StderrOmitted == 0
	}
	return Bytes(r.Stdout, r.StdoutBase64), r.StdoutBytes, r.StdoutOmitted == 0
}

// ChunkSize is the most that a page holds: escaped for JSON, it still fits a message.
const ChunkSize = 112 << 10

// NewChunk makes the page that starts at offset. It ends on a whole character if more follows.
func NewChunk(data []byte, offset int64, more bool) *pb.Chunk {
	for cut := len(data) - 1; more && cut > 0 && cut >= len(data)-utf8.UTFMax; cut-- {
		if utf8.RuneStart(data[cut]) {
			data = data[:cut]
			break
		}
	}
	chunk := &pb.Chunk{Next: offset + int64(len(data)), More: more}
	chunk.Data, chunk.DataBase64 = Text(data)
	return chunk
}

// MaxBatch is how many jobs can be approved or undone together.
const MaxBatch = 1000

// Page is any reply that may be a refusal instead.
type Page interface {
	proto.Message
	GetError() *pb.Error
}

// Fitting returns the start of a list that a reply has room for, even escaped for JSON.
func Fitting[T proto.Message](list []T) []T {
	size := 0
	for i, entry := range list {
		if size += proto.Size(entry); size > ChunkSize {
			return list[:i+1]
		}
	}
	return list
}
