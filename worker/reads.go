//go:build linux

package worker

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/secrets"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/changeset"
)

const diffSuffix = "diff"

// onRead serves a page of what the pool keeps. The monitor has checked who asks.
func (w *worker) onRead(msg *nats.Msg) {
	w.group.Go(func() {
		read := &record.Read{}
		err := w.Bus.Answer(w.group.Context, msg, read, func() (proto.Message, error) {
			page, err := w.readPage(read)
			if errors.Is(err, fs.ErrNotExist) || errors.Is(err, changeset.ErrNotFound) {
				gone := "the job's " + read.Verb + " can no longer be read; see the retention settings"
				if read.Verb == "fetch" {
					gone = fmt.Sprintf("the job wrote no file %q, or it is no longer kept", read.Request.GetPath())
				}
				// Every kind of page has its error in the same field.
				return &pb.Chunk{Error: protocol.Refusal(pb.CodeNotFound, "%s", gone)}, nil
			}
			if refusal := (*pb.Error)(nil); errors.As(err, &refusal) {
				return &pb.Chunk{Error: refusal}, nil
			}
			return page, err
		})
		if err != nil {
			w.Log.Warn("could not serve a read", "verb", read.Verb, "error", err)
		}
	})
}

func (w *worker) readPage(read *record.Read) (proto.Message, error) {
	q := read.Request
	switch read.Verb {
	case "changes":
		return w.changesPage(read)
	case "fetch":
		file, err := w.openFetched(read)
		if err != nil {
			return nil, err
		}
		defer func() { _ = file.Close() }()
		masker, err := w.fetchMasker(read, file)
		if err != nil {
			return nil, err
		}
		return chunk(file, file.Size(), read, masker)
	case "diff":
		path, err := w.diffFile(read)
		if err != nil {
			return nil, err
		}
		return fileChunk(path, read)
	}
	page, err := fileChunk(w.logFile(read.Names[0], q.GetStream()), read)
	if read.Running && errors.Is(err, fs.ErrNotExist) {
		return &pb.Chunk{Next: q.GetOffset()}, nil
	}
	return page, err
}

func (w *worker) changesPage(read *record.Read) (*pb.ChangeList, error) {
	masker, err := w.readMasker(read, nil)
	if err != nil {
		return nil, err
	}
	changes, total, err := w.store.Changes(read.Names[0], int(read.Request.GetOffset()), 1000)
	page, size := &pb.ChangeList{Total: int64(total)}, 0
	for _, change := range maskChanges(masker, changes) {
		page.Changes = append(page.Changes, change)
		if size += proto.Size(change); size > protocol.ChunkSize {
			break
		}
	}
	return page, err
}

// diffFile writes a diff out once for its first page, so that later pages are cheap and agree with it.
func (w *worker) diffFile(read *record.Read) (string, error) {
	key := fmt.Appendf(nil, "%q%q%d", read.Names, read.Request.GetPath(), len(read.Masked))
	path := w.logFile(fmt.Sprintf("%x", sha256.Sum256(key)), diffSuffix)
	if _, err := os.Stat(path); err == nil && read.Request.GetOffset() > 0 {
		return path, nil
	}
	file, err := os.CreateTemp(w.logDir(), "*."+diffSuffix)
	if err != nil {
		return "", err
	}
	if err := errors.Join(w.store.Diff(file, read.Request.GetPath(), read.Names...), w.maskDiff(read, file), file.Close()); err != nil {
		_ = os.Remove(file.Name()) // or else it is collected
		return "", err
	}
	return path, os.Rename(file.Name(), path)
}

func fileChunk(path string, read *record.Read) (*pb.Chunk, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	return chunk(file, info.Size(), read, nil)
}

func chunk(file io.ReaderAt, size int64, read *record.Read, masker *secrets.Masker) (*pb.Chunk, error) {
	offset := min(read.Request.GetOffset(), size)
	end := min(offset+protocol.ChunkSize, size)
	from, to := offset, end
	if read.Redact || masker != nil {
		from, to = max(offset-secrets.Context, 0), min(end+secrets.Context, size)
	}
	data := make([]byte, to-from)
	if n, err := file.ReadAt(data, from); n < len(data) {
		return nil, err
	}
	masker.Mask(data)
	if read.Redact {
		secrets.Mask(data)
	}
	if read.Redact && read.Running && end == size {
		// The last line may end in half a secret.
		end = max(from+int64(bytes.LastIndexByte(data, '\n'))+1, offset)
		size = end
	}
	return protocol.NewChunk(data[offset-from:end-from], offset, end < size), nil
}
