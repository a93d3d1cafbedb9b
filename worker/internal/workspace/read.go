//go:build linux

package workspace

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/gitindex"
	"github.com/airlock/airlock/internal/memo"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/secrets"
	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/changeset/tree"
)

// pageHashes bounds the content that is hashed for one page, but for its last file.
const pageHashes = 256 << 20

// page gathers a reply.
type page struct {
	files        []*pb.File
	size, hashed int64
}

func (p *page) add(file *pb.File) {
	p.files, p.size = append(p.files, file), p.size+int64(proto.Size(file))
	if file.Hash != "" {
		p.hashed += file.Size
	}
}

func (p *page) full() bool { return p.size > protocol.ChunkSize || p.hashed > pageHashes }

var kinds = map[tree.Kind]string{tree.None: pb.KindNone, tree.File: pb.KindFile, tree.Dir: pb.KindDirectory, tree.Symlink: pb.KindSymlink}

func describe(given string, n tree.Node) *pb.File {
	file := &pb.File{Path: given, Kind: cmp.Or(kinds[n.Kind], pb.KindOther), Size: n.Size, LinkTarget: text.Path(n.Target)}
	if n.Kind != tree.None {
		file.Mode, file.ModifiedAt = new(n.Mode&0o777), timestamppb.New(time.Unix(0, n.MTime))
	}
	return file
}

// Stat describes the first of the files, and how much has arrived of their uploads.
func (f *Files) Stat(asked []*pb.File, hashes bool) ([]*pb.File, error) {
	var p page
	for i := 0; i < len(asked) && !p.full(); i++ {
		file, err := f.stat(asked[i], hashes)
		if err != nil {
			return nil, refusal(asked[i].Path, err)
		}
		p.add(file)
	}
	return p.files, nil
}

func (f *Files) stat(asked *pb.File, hashes bool) (*pb.File, error) {
	place, err := f.resolve(asked.Path, false)
	if err != nil {
		return nil, err
	}
	n, err := f.tree.Lstat(place)
	file := f.describeAt(place, asked.Path, n)
	if err == nil && hashes {
		err = f.addHashes(file, place, n)
	}
	if err == nil && protocol.ValidName(asked.Upload) {
		n, err = f.tree.Lstat(tree.Join(uploads, asked.Upload))
		file.Upload, file.Offset = asked.Upload, n.Size
	}
	return file, err
}

// List describes what a directory holds, parents first, from where the page with that cursor ended.
func (f *Files) List(given, after string, depth int, hashes bool) (*pb.FileList, error) {
	top, err := f.resolve(given, true)
	if err == nil {
		err = f.want(top, tree.Dir)
	}
	if err != nil {
		return nil, refusal(given, err)
	}
	var p page
	list, last := &pb.FileList{}, text.RawPath(after)
	err = f.tree.Walk(top, func(place string, n tree.Node) (err error) {
		rel, below := strings.CutPrefix(place, top+"/")
		names := strings.Split(rel, "/")
		switch {
		case !below:
			return nil
		case fspath.Within(last, rel):
		case last != "" && slices.Compare(names, strings.Split(last, "/")) < 0:
			return fs.SkipDir
		case p.full():
			return fs.SkipAll
		default:
			file := f.describeAt(place, path.Join(given, text.Path(rel)), n)
			if hashes {
				if err = f.addHashes(file, place, n); err != nil {
					return refusal(file.Path, err) // which Walk does not pass over
				}
			}
			p.add(file)
			list.Next = new(text.Path(rel))
		}
		if len(names) == depth {
			return fs.SkipDir
		}
		return nil
	})
	if list.Files = p.files; errors.Is(err, fs.SkipAll) {
		return list, nil
	}
	list.Next = nil
	return list, refusal(given, err)
}

// want fails as the kernel would unless a place is of that kind.
func (f *Files) want(place string, kind tree.Kind) error {
	switch n, err := f.tree.Lstat(place); {
	case err != nil, n.Kind == kind:
		return err
	case n.Kind == tree.None:
		return syscall.ENOENT
	case kind == tree.Dir:
		return syscall.ENOTDIR
	case n.Kind == tree.Dir:
		return syscall.EISDIR
	}
	return syscall.EINVAL
}

// Read returns a piece of each of the first files. mask, unless it is nil, hides secrets in place.
func (f *Files) Read(asked []*pb.File, mask func([]byte)) (pieces []*pb.File, err error) {
	for room := int64(protocol.MaxData); len(pieces) < len(asked) && room > 0; {
		next := asked[len(pieces)]
		piece, err := f.readUnlessKnown(next, room, mask)
		if err != nil {
			return nil, refusal(next.Path, err)
		}
		const perEntry, perByte = 200, 6 // what JSON may make of the other fields
		pieces, room = append(pieces, piece), room-int64(len(piece.Data)+perEntry+perByte*len(piece.Path))
	}
	return pieces, nil
}

// readUnlessKnown returns no data of a file whose hash the reader has, but says whether any of it would be masked.
func (f *Files) readUnlessKnown(asked *pb.File, room int64, mask func([]byte)) (*pb.File, error) {
	if asked.Hash == "" {
		return f.read(asked, room, mask)
	}
	whole, err := f.stat(&pb.File{Path: asked.Path}, true)
	if err != nil || whole.Hash != asked.Hash {
		return f.read(asked, room, mask)
	}
	for ; mask != nil && whole.Offset < whole.Size && !whole.Masked; whole.Offset += protocol.MaxData {
		piece, err := f.read(whole, protocol.MaxData, mask)
		if err != nil {
			return nil, err
		}
		whole.Masked = piece.Masked
	}
	return &pb.File{Path: asked.Path, Kind: whole.Kind, Size: whole.Size, Hash: whole.Hash, Offset: whole.Size, Masked: whole.Masked}, nil
}

func (f *Files) read(asked *pb.File, room int64, mask func([]byte)) (*pb.File, error) {
	place, err := f.resolve(asked.Path, true)
	if err == nil {
		err = f.want(place, tree.File)
	}
	if err != nil {
		return nil, err
	}
	n, err := f.tree.Lstat(place)
	if err != nil {
		return nil, err
	}
	piece := describe(asked.Path, n)
	piece.Offset = min(max(asked.Offset, 0), n.Size)
	end := min(piece.Offset+room, n.Size)
	from, to := piece.Offset, end
	if mask != nil {
		from, to = max(from-secrets.Context, 0), min(to+secrets.Context, n.Size)
	}
	data := make([]byte, to-from)
	err = f.withFile(place, func(file *os.File) error {
		_, err := file.ReadAt(data, from)
		return err
	})
	if piece.Data, piece.More = data[piece.Offset-from:end-from], end < n.Size; mask != nil {
		plain := bytes.Clone(piece.Data)
		mask(data)
		piece.Masked = !bytes.Equal(plain, piece.Data)
	}
	return piece, err
}

func (f *Files) withFile(place string, use func(*os.File) error) error {
	var file *os.File
	err := f.permitted(place, 0o400, func() (err error) {
		file, err = f.tree.OpenFile(place)
		return err
	})
	if file == nil {
		return err
	}
	return errors.Join(err, use(file), file.Close())
}

func (f *Files) addHashes(file *pb.File, place string, n tree.Node) (err error) {
	if file.Hash, err = f.hash(place, n); err != nil || file.Hash == "" || path.Base(place) != "index" {
		return err
	}
	return f.withFile(place, func(content *os.File) error {
		file.IndexHash = protocol.Optional(gitindex.DigestOf(place, n.Size, content))
		return nil
	})
}

// hashes remembers those of large files. A shared file is only ever replaced, never written in place.
var hashes memo.Map[hashKey, string]

type hashKey struct {
	path string
	node tree.Node
}

// hash returns that of a file, and "" for anything else.
func (f *Files) hash(place string, n tree.Node) (hash string, err error) {
	const large, most = 1 << 20, 4096
	key := hashKey{f.tree.Path(place), n}
	hash = hashes.Get(key)
	if n.Kind != tree.File || hash != "" || n.Size > f.maxHashed {
		return hash, nil
	}
	err = f.withFile(place, func(file *os.File) (err error) {
		hash, _, err = protocol.Hash(file)
		return err
	})
	if err == nil && n.Size >= large {
		hashes.Put(key, hash, most)
	}
	return hash, err
}
