package survey

import (
	"bytes"
	"cmp"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/secrets"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/survey/internal/gitread"
)

// How much is searched for secrets: the head of each text file, and of a large
// job only the files nearest the root, where people keep credentials.
const (
	secretFileBytes = 4 << 20
	secretJobBytes  = 64 << 20
	secretJobFiles  = 2000
)

func (s *survey) markSecrets() {
	var written []*change
	for _, c := range s.changes {
		if c.to != "" && c.Op != pb.OpRenamed && c.Kind == pb.KindFile && c.Size > 0 && !c.MetadataOnly && !installed(c.to) &&
			(!c.has(work.MarkGitInternal) || path.Base(c.to) == "config") {
			written = append(written, c)
		}
	}
	slices.SortStableFunc(written, func(a, b *change) int {
		return cmp.Compare(strings.Count(a.to, "/"), strings.Count(b.to, "/"))
	})
	var buffer []byte
	left := secretJobBytes
	kinds := func(files gitread.Files, p string) []string {
		buffer = textHead(files, p, buffer)
		left -= len(buffer)
		return secrets.Kinds(buffer)
	}
	for _, c := range written[:min(len(written), secretJobFiles)] {
		found := kinds(s.after, c.to)
		if len(found) > 0 && c.from != "" {
			old := kinds(s.before, c.from)
			found = slices.DeleteFunc(found, func(kind string) bool { return slices.Contains(old, kind) })
		}
		if len(found) > 0 {
			c.mark(work.MarkSecret)
		}
		if left <= 0 {
			return
		}
	}
}

// installed packages are full of their authors' test keys.
func installed(p string) bool {
	return strings.Contains(p, "/node_modules/") || strings.Contains(p, "/site-packages/")
}

// textHead reads the start of a file into buffer; a binary file gives nothing.
func textHead(files gitread.Files, p string, buffer []byte) []byte {
	file, err := files.Open(p)
	if err != nil {
		return buffer[:0]
	}
	defer file.Close()
	length := int(min(file.Size(), secretFileBytes))
	buffer = slices.Grow(buffer[:0], length)[:length]
	first, _ := io.ReadFull(file, buffer[:min(length, 4096)])
	if bytes.IndexByte(buffer[:first], 0) >= 0 {
		return buffer[:0]
	}
	rest, _ := io.ReadFull(file, buffer[first:])
	return buffer[:first+rest]
}

// markBlanked marks a file that was emptied in all but size.
func (s *survey) markBlanked(c *change) {
	if c.Op == pb.OpModified && c.Kind == pb.KindFile && !c.MetadataOnly && c.Size > 0 && blank(s.after, c.to) && !blank(s.before, c.from) {
		c.mark(work.MarkBlanked)
	}
}

// blank judges a file by its first 64 KiB.
func blank(files gitread.Files, p string) bool {
	file, err := files.Open(p)
	if err != nil {
		return false
	}
	defer file.Close()
	var buffer [1 << 10]byte
	for range 64 {
		n, err := io.ReadFull(file, buffer[:])
		if len(bytes.Trim(buffer[:n], " \t\r\n\x00")) > 0 {
			return false
		}
		if err != nil {
			break
		}
	}
	return true
}

// leadsOut reports whether a link ends outside the roots, by way of any others.
func (s *survey) leadsOut(link string) bool {
	end, ok := s.follow(dirOf(link), path.Base(link))
	return (!ok || !s.inRoots(end)) && !s.interpreterLink(link, end)
}

// follow resolves target as the kernel would. It stops, with ok false, at a
// loop and as soon as it strays from the roots and their parents, since links
// out there can change; end is then the rest of the way as written.
func (s *survey) follow(dir, target string) (end string, ok bool) {
	for links := 0; target != ""; {
		if path.IsAbs(target) {
			dir = "/"
		}
		var part string
		part, target, _ = strings.Cut(strings.TrimLeft(target, "/"), "/")
		target = strings.TrimLeft(target, "/")
		next := path.Join(dir, part)
		if !s.inRoots(next) {
			if !slices.ContainsFunc(s.job.Roots, func(root string) bool { return fspath.Within(root, next) }) {
				return path.Join(next, target), false
			}
		} else if info := s.after.Lstat(next); info != nil && info.Mode()&fs.ModeSymlink != 0 {
			content, err := s.after.ReadLink(next)
			if links++; err != nil || links > 40 {
				return next, false
			}
			target = content + "/" + target
			continue
		}
		if dir = next; s.after.Late() {
			return next, false
		}
	}
	return dir, true
}

// interpreterLink recognises a Python virtual environment's links to the
// interpreter that it was made from.
func (s *survey) interpreterLink(link, end string) bool {
	version, python := strings.CutPrefix(path.Base(end), "python")
	return python && strings.Trim(version, "0123456789.t") == "" && path.Base(dirOf(end)) == "bin" &&
		path.Base(dirOf(link)) == "bin" && s.after.Exists(dirOf(dirOf(link))+"/pyvenv.cfg")
}
