package survey

import (
	"bytes"
	"io/fs"
	"path"
	"slices"

	"github.com/airlock/airlock/worker/internal/survey/internal/gitread"
)

// maxTextBytes is the largest file that is compared line by line.
const maxTextBytes = 8 << 20

// blobs returns the names that git could give a file's content: as it is, with
// CRLF turned into LF, and as an LFS pointer. It is empty if the file cannot be read.
func (w *worktree) blobs(files gitread.Files, name string) []gitread.ID {
	return append(w.plainBlobs(files, name), w.lfsBlob(files, name)...)
}

func (w *worktree) plainBlobs(files gitread.Files, name string) []gitread.ID {
	p, state := path.Join(w.top, name), w.repo.before
	info := files.Lstat(p)
	switch {
	case info == nil:
	case info.Mode()&fs.ModeSymlink != 0:
		if target, err := files.ReadLink(p); err == nil {
			return []gitread.ID{state.Sum(gitread.Blob, []byte(target))}
		}
	case info.Size() <= maxTextBytes:
		data, err := files.Read(p, maxTextBytes)
		if err != nil {
			return nil
		}
		ids := []gitread.ID{state.Sum(gitread.Blob, data)}
		if bytes.Contains(data, []byte("\r\n")) && !bytes.Contains(data, []byte{0}) {
			ids = append(ids, state.Sum(gitread.Blob, bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))))
		}
		return ids
	default:
		file, err := files.Open(p)
		if err != nil {
			return nil
		}
		defer file.Close()
		if id, err := state.Hash(gitread.Blob, file.Size(), file); err == nil {
			return []gitread.ID{id}
		}
	}
	return nil
}

// carries reports whether the edit from base to blob is still to be had after
// the job: exactly, or merged with other edits, in which case the file has the
// lines that it added and fewer of those that it removed.
func (w *worktree) carries(name string, base, blob gitread.ID) bool {
	current := w.blobs(w.s.after, name)
	if slices.Contains(current, blob) {
		return true
	}
	if g, err := w.work(); err == nil && w.repo.after.AnyHas(g.holders, name, blob) {
		return true
	}
	if slices.Contains(current, base) {
		return false
	}
	file, err := w.s.after.Read(path.Join(w.top, name), maxTextBytes)
	blobData, baseData := smallBlob(w.repo.before, blob), smallBlob(w.repo.before, base)
	if err != nil || blobData == nil || baseData == nil && base != "" {
		return false
	}
	now, edited, original := countLines(file), countLines(blobData), countLines(baseData)
	for line, count := range edited {
		if count > original[line] && now[line] < count-original[line] {
			return false
		}
	}
	for line, count := range original {
		if edited[line] == 0 && now[line] >= count {
			return false
		}
	}
	return true
}

func countLines(data []byte) map[string]int {
	counts := map[string]int{}
	for line := range bytes.Lines(data) {
		counts[string(bytes.TrimRight(line, "\r\n"))]++
	}
	return counts
}
