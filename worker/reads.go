//go:build linux

package worker

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/internal/atomicfile"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/secrets"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/capture"
	"github.com/airlock/airlock/worker/internal/changeset"
)

const diffSuffix = "diff"

// read serves a page of what the pool keeps. The monitor has checked who asks.
func (w *worker) read(_ context.Context, read *work.Read) (proto.Message, error) {
	page, err := w.readPage(read)
	switch {
	case !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, changeset.ErrNotFound):
		return page, err
	case protocol.Verb(read.Verb) == protocol.VerbFetch:
		return nil, protocol.Refusal(pb.CodeNotFound, "the job wrote no file %q, or it is no longer kept", read.Request.GetPath())
	}
	return nil, protocol.Refusal(pb.CodeNotFound, "the job's %s can no longer be read; see the retention settings", read.Verb)
}

func (w *worker) readPage(read *work.Read) (proto.Message, error) {
	q := read.Request
	switch protocol.Verb(read.Verb) {
	case protocol.VerbChanges:
		return w.changesPage(read)
	case protocol.VerbFetch:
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
	case protocol.VerbRewind:
		return w.forecastRewind(q)
	case protocol.VerbImpact:
		impact, err := w.store.NetImpact(read.Names...)
		if err != nil {
			return nil, err
		}
		return w.withContested(read, impact)
	case protocol.VerbDiff:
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

func (w *worker) withContested(read *work.Read, impact *pb.Impact) (*pb.NetImpact, error) {
	paths, err := w.store.Contested(10, read.Names...)
	net := &pb.NetImpact{Impact: impact}
	if err != nil || len(paths) == 0 {
		return net, err
	}
	// A job can write a secret into a file's name.
	masker, err := w.readMasker(read, nil)
	for _, path := range paths {
		net.Contested = append(net.Contested, masker.Text(path))
	}
	return net, err
}

func (w *worker) changesPage(read *work.Read) (*pb.ChangeList, error) {
	masker, err := w.readMasker(read, nil)
	if err != nil {
		return nil, err
	}
	changes, total, err := w.store.NetChanges(read.Names, int(read.Request.GetOffset()), 1000)
	return &pb.ChangeList{Changes: protocol.Fitting(maskChanges(masker, changes)), Total: int64(total)}, err
}

// diffFile writes a diff out once for its first page, so that later pages are cheap and agree with it.
func (w *worker) diffFile(read *work.Read) (string, error) {
	key := fmt.Appendf(nil, "%q%q%d", read.Names, read.Request.GetPath(), len(read.Masked))
	path := w.logFile(fmt.Sprintf("%x", sha256.Sum256(key)), diffSuffix)
	if _, err := os.Stat(path); err == nil && read.Request.GetOffset() > 0 {
		return path, nil
	}
	file, err := os.CreateTemp(w.logDir(), "*."+diffSuffix)
	if err != nil {
		return "", err
	}
	err = errors.Join(w.store.Diff(file, read.Request.GetPath(), read.Names...), w.maskDiff(read, file))
	return path, atomicfile.Commit(file, path, err)
}

func fileChunk(path string, read *work.Read) (*pb.Chunk, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if read.Terminal && time.Since(info.ModTime()) > capture.SettleTime/2 {
		read = proto.CloneOf(read)
		read.Running = false // its last line is a prompt
	}
	return chunk(file, info.Size(), read, nil)
}

func chunk(file io.ReaderAt, size int64, read *work.Read, masker *secrets.Masker) (*pb.Chunk, error) {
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
