//go:build linux

package images

import (
	"errors"
	"io"
	"os"

	"github.com/airlock/airlock/worker/internal/changeset/tree"
	"github.com/airlock/airlock/worker/internal/sandbox"
)

// Home is root's, as which a job in an image runs.
const Home = "/root"

// furnish adds what a container's runtime does, and what makes git and apt work in a sandbox.
// These become the image's own files, so they cost a job nothing and a session can change them.
func furnish(root *tree.Tree) error {
	err := errors.Join(ensureDir(root, "etc", 0o755), ensureDir(root, Home[1:], 0o700))
	for name, text := range sandbox.NetworkEtc() {
		err = errors.Join(err, put(root, "etc/"+name, text))
	}
	for name, text := range map[string]string{"etc/passwd": "root:x:0:0:root:" + Home + ":/bin/sh\n", "etc/group": "root:x:0:\n"} {
		if n, _ := root.Lstat(name); n.Kind == tree.None {
			err = errors.Join(err, put(root, name, text))
		}
	}
	var gitconfig []byte
	if file, err := root.OpenFile("etc/gitconfig"); err == nil {
		gitconfig, _ = io.ReadAll(io.LimitReader(file, 1<<20)) // it was written a moment ago
		_ = file.Close()
	}
	return errors.Join(err,
		put(root, "etc/gitconfig", string(gitconfig)+"\n"+sandbox.GitConfig()),
		put(root, "etc/apt/apt.conf.d/00airlock", "Acquire::https::CAInfo \""+sandbox.CABundle+"\";\n")) // apt reads no variable for this
}

func ensureDir(root *tree.Tree, name string, mode uint32) error {
	if n, err := root.Lstat(name); err != nil || n.Kind != tree.None {
		return err
	}
	return errors.Join(root.Make(name, tree.Node{Kind: tree.Dir}, nil), root.Chmod(name, mode))
}

// put writes a file in place of whatever is there, if the image has its directory.
func put(root *tree.Tree, name, text string) error {
	parent, err := root.Lstat(tree.Parent(name))
	if err != nil || parent.Kind != tree.Dir {
		return err
	}
	if err := root.RemoveAll(name); err != nil {
		return err
	}
	n := tree.Node{Kind: tree.File, Mode: 0o644, UID: parent.UID, GID: parent.GID, Size: int64(len(text)), MTime: parent.MTime}
	return root.Make(name, n, func(f *os.File) error {
		_, err := f.WriteString(text)
		return err
	})
}
