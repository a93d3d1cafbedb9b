package e2b

import (
	"context"
	"io"
	"io/fs"
	"path"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/producer/client"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

const (
	fileService = "/filesystem.Filesystem/"
	maxLinks    = 40
)

// tree is a way to a sandbox's files, by absolute paths as text.Path writes them: directly to those of its workspace, or by jobs to any.
type tree interface {
	// Stat does not follow a last link.
	Stat(ctx context.Context, name string) (*pb.File, error)
	// List goes down depth directories or, for 0, all.
	List(ctx context.Context, name string, depth int) ([]*pb.File, error)
	Read(ctx context.Context, name string, w io.Writer) error
	Mkdir(ctx context.Context, name string) (made bool, err error)
	Move(ctx context.Context, from, to string) (*pb.File, error)
	Remove(ctx context.Context, name string) error
}

// workspace is the tree that reaches the workspace's files directly, without jobs.
type workspace struct{ client.Workspace }

func (c call) direct() workspace { return workspace{c.Workspace(c.box.ID)} }

var errLongListing = protocol.Refusal(pb.CodeTooLarge, "the list is over %d bytes; name a deeper directory, or ask for a smaller depth", maxListing)

func (w workspace) List(ctx context.Context, name string, depth int) (files []*pb.File, _ error) {
	const perFile = 100 // about what an entry adds to a file
	size := 0
	for file, err := range w.Walk(ctx, name, depth) {
		if err != nil {
			return nil, err
		}
		if size += proto.Size(file) + perFile; size > maxListing {
			return nil, errLongListing
		}
		files = append(files, file)
	}
	return files, nil
}

// reach runs a file operation directly or, if the files lie outside the workspace, through jobs.
func (c call) reach(do func(tree) error) error {
	err := do(c.direct())
	if codeOf(err) == pb.CodeBadWorkspace {
		err = do(byJobs{c})
	}
	return err
}

// addTop makes room for a directory. Without an image nothing at the root is writable, so the workspace
// gets the first directory of the path, if that is free. It reports whether it did.
func (c call) addTop(ctx context.Context, dir string) (added bool, err error) {
	direct := c.direct()
	if c.box.Image != "" || fspath.Within(dir, userHome) {
		return false, nil
	}
	top, _, _ := strings.Cut(dir[1:], "/")
	if _, err := direct.Stat(ctx, "/"+top); codeOf(err) != pb.CodeBadWorkspace {
		return false, err
	}
	if err = direct.AddDirectory(ctx, "/"+top); codeOf(err) == pb.CodeBadWorkspace {
		return false, nil
	}
	return err == nil, err
}

func (f *front) routeFiles() {
	f.sandbox.Handle("GET /files", handler(download))
	f.sandbox.Handle("POST /files", handler(upload))
	unary(f, fileService+"Stat", stat)
	unary(f, fileService+"ListDir", listDir)
	unary(f, fileService+"MakeDir", makeDir)
	unary(f, fileService+"Move", move)
	unary(f, fileService+"Remove", remove)
	streaming(f, fileService+"WatchDir", watchMessage{KeepAlive: &nothing{}}, watchDir)
	unary(f, fileService+"CreateWatcher", f.createWatcher)
	unary(f, fileService+"GetWatcherEvents", f.watcherEvents)
	unary(f, fileService+"RemoveWatcher", f.removeWatcher)
}

// fileRequest has the fields of all the calls on files.
type fileRequest struct {
	Path, Source, Destination string
	Depth                     uint32
	Recursive, IncludeEntry   bool
	WatcherID                 string
}

type entry struct {
	Name          string            `json:"name"`
	Type          string            `json:"type,omitempty"`
	Path          string            `json:"path"`
	Size          int64             `json:"size"`
	Mode          uint32            `json:"mode"`
	Permissions   string            `json:"permissions"`
	Owner         string            `json:"owner"`
	Group         string            `json:"group"`
	ModifiedTime  time.Time         `json:"modifiedTime"`
	SymlinkTarget string            `json:"symlinkTarget,omitempty"`
	Metadata      map[string]string `json:"metadata,omitempty"`
}

type oneEntry struct {
	Entry entry `json:"entry"`
}

var kinds = map[string]struct {
	name string
	mode fs.FileMode
}{
	pb.KindFile:      {"FILE_TYPE_FILE", 0},
	pb.KindDirectory: {"FILE_TYPE_DIRECTORY", fs.ModeDir},
	pb.KindSymlink:   {"FILE_TYPE_SYMLINK", fs.ModeSymlink},
}

// follow returns where a link leads, as far as the tree can tell, and what is there. That is the link itself if it leads nowhere.
func follow(ctx context.Context, t tree, link *pb.File) (target string, found *pb.File) {
	at := link
	for hops := 0; at.LinkTarget != ""; hops++ {
		if target = at.LinkTarget; !path.IsAbs(target) {
			target = path.Join(path.Dir(at.Path), target)
		}
		var err error
		if at, err = t.Stat(ctx, target); err != nil || hops == maxLinks {
			return target, link
		}
	}
	return target, at
}

// entryOf describes a file. A link has the type and the mode of what it leads to.
func entryOf(ctx context.Context, t tree, file *pb.File) entry {
	target, found := follow(ctx, t, file)
	name, size := text.RawPath(file.Path), file.Size
	if file.Kind == pb.KindDirectory {
		size = 4096 // the workspace tells none, and on Linux an empty one takes a block
	}
	return entry{
		Name: path.Base(name), Type: kinds[found.Kind].name, Path: name, Size: size, Mode: found.GetMode() & 0o777,
		Permissions: (kinds[file.Kind].mode | fs.FileMode(file.GetMode()&0o777)).String(), Owner: "user", Group: "user",
		ModifiedTime: file.ModifiedAt.AsTime(), SymlinkTarget: text.RawPath(target), Metadata: file.Metadata,
	}
}

// reachEntry runs a file operation as reach does, and describes the file that it returns.
func (c call) reachEntry(ctx context.Context, do func(tree) (*pb.File, error)) (one oneEntry, _ error) {
	err := c.reach(func(t tree) error {
		file, err := do(t)
		if err == nil {
			one.Entry = entryOf(ctx, t, file)
		}
		return err
	})
	return one, err
}

func stat(ctx context.Context, c call, q *fileRequest) (oneEntry, error) {
	return c.reachEntry(ctx, func(t tree) (*pb.File, error) { return t.Stat(ctx, c.filePath(q.Path)) })
}

func listDir(ctx context.Context, c call, q *fileRequest) (map[string][]entry, error) {
	entries := []entry{}
	err := c.reach(func(t tree) error {
		files, err := t.List(ctx, c.filePath(q.Path), int(max(min(q.Depth, 1<<16), 1)))
		for _, file := range files {
			entries = append(entries, entryOf(ctx, t, file))
		}
		return err
	})
	return map[string][]entry{"entries": entries}, err
}

func makeDir(ctx context.Context, c call, q *fileRequest) (oneEntry, error) {
	added, err := c.addTop(ctx, c.filePath(q.Path))
	if err != nil {
		return oneEntry{}, err
	}
	if err := c.reach(func(t tree) error {
		made, err := t.Mkdir(ctx, c.filePath(q.Path))
		if err == nil && !made && !added {
			return protocol.Refusal(codeExists, "the directory %.200q exists already", q.Path)
		}
		return err
	}); err != nil {
		return oneEntry{}, err
	}
	return stat(ctx, c, q)
}

func move(ctx context.Context, c call, q *fileRequest) (oneEntry, error) {
	if q.Source == "" || q.Destination == "" {
		return oneEntry{}, invalid("moving needs a source and a destination")
	}
	from, to := c.filePath(q.Source), c.filePath(q.Destination)
	if _, err := c.addTop(ctx, path.Dir(to)); err != nil {
		return oneEntry{}, err
	}
	return c.reachEntry(ctx, func(t tree) (*pb.File, error) { return t.Move(ctx, from, to) })
}

func remove(ctx context.Context, c call, q *fileRequest) (nothing, error) {
	if q.Path == "" { // which would mean all of the home
		return nothing{}, invalid("removing needs a path")
	}
	return nothing{}, c.reach(func(t tree) error { return t.Remove(ctx, c.filePath(q.Path)) })
}
