//go:build linux

package workspace

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
	"github.com/airlock/airlock/worker/internal/upper"
)

const (
	// uploads holds the files that are still arriving. No job sees it.
	uploads = "uploads"
	// draft is the place of what arrives whole. No upload can have its name.
	draft = uploads + "/.draft"
)

// Cost returns at least what writing these files takes on the disk, and what their later pieces will add.
func Cost(files []*pb.File) (now, later int64) {
	const block, farTooLarge = 4096, 1 << 50
	names := map[string]bool{}
	for _, file := range files {
		if file.Kind == pb.KindNone {
			continue
		}
		now += int64(len(file.Data))
		if file.More {
			later += min(max(file.Size-file.Offset-int64(len(file.Data)), 0), farTooLarge)
		}
		for p := path.Clean(file.Path); p != "." && p != "/" && !names[p]; p = path.Dir(p) {
			names[p] = true
		}
	}
	return now + block*int64(len(names)), later
}

// Write writes the files in order, each whole or not at all, and returns once they are on disk. Writing the same again does no harm.
func (f *Files) Write(files []*pb.File) (written []*pb.File, err error) {
	if err := os.MkdirAll(f.tree.Path(uploads), 0o700); err != nil {
		return nil, err
	}
	touched := map[string]bool{}
	for _, file := range files {
		place, err := f.write(file)
		if err != nil {
			return nil, refusal(file.Path, err)
		}
		if file.More {
			written = append(written, &pb.File{Path: file.Path, Offset: file.Offset + int64(len(file.Data)), More: true})
			continue
		}
		n, err := f.tree.Lstat(place)
		if err != nil {
			return nil, err
		}
		written = append(written, describe(file.Path, n))
		if n.Kind != tree.File && n.Kind != tree.Dir {
			place = tree.Parent(place)
		}
		for ; place != "."; place = tree.Parent(place) {
			touched[place] = true
		}
	}
	return written, f.tree.Sync(slices.Sorted(maps.Keys(touched)), f.tree)
}

func (f *Files) write(file *pb.File) (place string, err error) {
	kind := cmp.Or(file.Kind, pb.KindFile)
	if place, err = f.resolve(file.Path, kind == pb.KindFile || kind == pb.KindDirectory); err != nil {
		return "", err
	}
	old, err := f.tree.Lstat(place)
	switch {
	case err != nil:
		return "", err
	case file.Offset < 0, file.Upload != "" && !protocol.ValidName(file.Upload), file.Upload == "" && (file.More || file.Offset > 0):
		return "", protocol.Refusal(pb.CodeInvalidRequest, "%s: a write in pieces needs an offset of 0 or more, and an upload of %s",
			shown(file.Path), protocol.NameRule)
	case file.More && kind != pb.KindFile: // it would take effect, though only a last piece is on record
		return "", protocol.Refusal(pb.CodeInvalidRequest, "%s: only a file can come in pieces", shown(file.Path))
	case file.MovedFrom != "" && (kind != pb.KindFile || file.Hash == "" || file.Upload != "" || len(file.Data) > 0):
		return "", protocol.Refusal(pb.CodeInvalidRequest, "%s: moved_from needs a file's hash, and takes no data", shown(file.Path))
	case kind == pb.KindNone && tree.Parent(place) == ".":
		return "", syscall.EBUSY
	case kind == pb.KindNone:
		return place, f.permitted(tree.Parent(place), 0o700, func() error { return f.tree.RemoveAll(place) })
	case kind == pb.KindDirectory:
		if err = f.mkdirAll(place); err == nil && file.Mode != nil {
			err = f.tree.Chmod(place, *file.Mode&0o777|0o500) // what an ordinary user cannot list, it could not measure
		}
		return place, err
	case old.Kind == tree.Dir:
		return "", syscall.EISDIR
	case kind == pb.KindSymlink:
		if err = errors.Join(f.tree.RemoveAll(draft), os.Symlink(text.RawPath(file.LinkTarget), f.tree.Path(draft))); err != nil {
			return "", err
		}
		return place, f.put(draft, place)
	case kind != pb.KindFile:
		return "", protocol.Refusal(pb.CodeInvalidRequest, "%s: kind is %.40q; use file, directory, symlink or none", shown(file.Path), kind)
	}
	return place, f.writeFile(place, file, old)
}

func (f *Files) writeFile(place string, file *pb.File, old tree.Node) error {
	mode := uint32(0o644)
	if file.Mode != nil {
		mode = *file.Mode & 0o777
	} else if old.Kind == tree.File {
		mode = old.Mode & 0o777
	}
	from, err := f.content(file)
	if _, refused := errors.AsType[*pb.Error](err); refused && file.Hash != "" && !file.More {
		// The content is there already if only the mode is meant, or if the last piece comes a second time.
		if hash, _ := f.hash(place, old); hash == file.Hash { // a file that cannot be read is not the same
			return f.tree.Chmod(place, mode)
		}
	}
	if err != nil || file.More {
		return err
	}
	if err := f.permitted(from, 0o600, func() error { return f.setMetadata(from, file) }); err != nil {
		return err
	}
	if at := file.ModifiedAt; at != nil {
		if err := f.tree.SetMTime(from, tree.Nanos(at.Seconds, int64(at.Nanos))); err != nil {
			return err
		}
	}
	if err := f.permitted(tree.Parent(from), 0o700, func() error { return f.put(from, place) }); err != nil {
		return err
	}
	return f.tree.Chmod(place, mode)
}

// content returns the place that has what a write brings.
func (f *Files) content(file *pb.File) (from string, err error) {
	if file.MovedFrom == "" {
		if from = draft; file.Upload != "" {
			from = tree.Join(uploads, file.Upload)
		}
		return from, f.addPiece(from, file)
	}
	if from, err = f.resolve(file.MovedFrom, false); err != nil {
		return "", err
	}
	n, err := f.tree.Lstat(from)
	if hash, _ := f.hash(from, n); err == nil && hash != file.Hash { // a file that cannot be read is not the same
		err = protocol.Refusal(pb.CodeDigestMismatch, "%s does not have the hash %.80s", shown(file.MovedFrom), file.Hash)
	}
	return from, err
}

// addPiece adds to an incoming file. After the last, it checks the whole.
func (f *Files) addPiece(from string, file *pb.File) (err error) {
	if file.Offset == 0 {
		if err := f.tree.RemoveAll(from); err != nil {
			return err
		}
	}
	out, err := os.OpenFile(f.tree.Path(from), os.O_RDWR|os.O_CREATE|syscall.O_NOFOLLOW, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, out.Close()) }()
	arrived, err := out.Seek(0, io.SeekEnd)
	if err == nil && file.Offset > arrived {
		err = protocol.Refusal(pb.CodeWrongState, "%s: the piece starts at %d, and only %d bytes have arrived", shown(file.Path), file.Offset, arrived)
	}
	if err == nil {
		_, err = out.WriteAt(file.Data, file.Offset)
	}
	if err != nil || file.More {
		return err
	}
	size := file.Offset + int64(len(file.Data))
	if err := out.Truncate(size); err != nil || file.Hash == "" {
		return err
	}
	hash, _, err := protocol.Hash(io.NewSectionReader(out, 0, size))
	if err == nil && hash != file.Hash {
		_ = f.tree.RemoveAll(from) // or else DropUploads does
		return protocol.Refusal(pb.CodeDigestMismatch, "%s: what has arrived is %s, not %.80s; send it again", shown(file.Path), hash, file.Hash)
	}
	return err
}

// put renames something to a place, after making its parents.
func (f *Files) put(from, place string) error {
	if rel, ok := strings.CutPrefix(place, f.mounts[f.top]+"/"); ok && protocol.Denied(f.Denied, rel) {
		return protocol.Refusal(pb.CodePolicyDenied, "the policy denies %s", shown(text.Path(rel)))
	}
	if err := f.mkdirAll(tree.Parent(place)); err != nil {
		return err
	}
	return f.permitted(tree.Parent(place), 0o700, func() error { return f.tree.Replace(from, f.tree, place) })
}

func (f *Files) mkdirAll(place string) error {
	if err := f.want(place, tree.Dir); !errors.Is(err, fs.ErrNotExist) || place == "." {
		return err
	}
	if err := f.mkdirAll(tree.Parent(place)); err != nil {
		return err
	}
	if err := f.permitted(tree.Parent(place), 0o700, func() error { return f.tree.Make(place, tree.Node{Kind: tree.Dir}, nil) }); err != nil {
		return err
	}
	return f.tree.Chmod(place, 0o755)
}

// Move renames a path as mv -T does, after making the new one's parents.
func (f *Files) Move(given, to string) (*pb.File, error) {
	from, err := f.resolve(given, false)
	var n tree.Node
	if err == nil {
		n, err = f.tree.Lstat(from)
	}
	if err == nil && n.Kind == tree.None {
		err = syscall.ENOENT
	}
	if err != nil {
		return nil, refusal(given, err)
	}
	place, err := f.resolve(to, false)
	switch {
	case err != nil:
	case tree.Parent(from) == "." || tree.Parent(place) == ".":
		err = syscall.EBUSY
	case strings.HasPrefix(place, from+"/"):
		err = syscall.EINVAL
	default:
		err = f.permitted(tree.Parent(from), 0o700, func() error { return f.put(from, place) })
	}
	if err != nil {
		return nil, refusal(to, err)
	}
	return f.describeAt(place, to, n), f.tree.Sync([]string{tree.Parent(from), tree.Parent(place)}, f.tree)
}

// DropUploads removes the unfinished uploads that have had no piece for so long.
func (f *Files) DropUploads(idle time.Duration) (err error) {
	names, _ := f.tree.List(uploads) // missing until the first write
	for _, name := range names {
		if n, _ := f.tree.Lstat(tree.Join(uploads, name)); time.Since(time.Unix(0, n.MTime)) >= idle {
			err = errors.Join(err, f.tree.RemoveAll(tree.Join(uploads, name)))
		}
	}
	return err
}

// describeAt is describe with the metadata of the file at a place.
func (f *Files) describeAt(place, given string, n tree.Node) *pb.File {
	file := describe(given, n)
	if n.Kind == tree.File {
		file.Metadata = f.tree.Xattrs(place, upper.MetadataPrefix)
	}
	return file
}

func (f *Files) setMetadata(place string, file *pb.File) error {
	size := 0
	for key, value := range file.Metadata {
		if size += len(upper.MetadataPrefix) + len(key) + len(value); size > upper.MaxMetadata {
			return protocol.Refusal(pb.CodeInvalidRequest, "%s: its metadata is over %d bytes", shown(file.Path), upper.MaxMetadata)
		}
		if err := f.tree.SetXattr(place, upper.MetadataPrefix+key, value); err != nil {
			return err
		}
	}
	return nil
}
