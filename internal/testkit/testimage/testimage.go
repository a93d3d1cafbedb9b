// Package testimage makes OCI images for tests and benchmarks, of this machine's own programs.
package testimage

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// Entry is one path of a layer. Text is a file's content or a link's target.
type Entry struct {
	Type byte
	Name string
	Mode int64
	Text string
}

// File returns a plain file.
func File(name, text string) Entry { return Entry{tar.TypeReg, name, 0o644, text} }

// Dir returns a directory.
func Dir(name string) Entry { return Entry{tar.TypeDir, name, 0o755, ""} }

// Symlink returns a symbolic link.
func Symlink(name, target string) Entry { return Entry{tar.TypeSymlink, name, 0o777, target} }

// Hardlink returns another name for a file.
func Hardlink(name, target string) Entry { return Entry{tar.TypeLink, name, 0o644, target} }

// Tar returns a layer's bytes. It checks no name.
func Tar(entries ...Entry) ([]byte, error) {
	var data bytes.Buffer
	w := tar.NewWriter(&data)
	for _, e := range entries {
		h, content := &tar.Header{Typeflag: e.Type, Name: e.Name, Mode: e.Mode, Linkname: e.Text}, ""
		if e.Type == tar.TypeReg {
			h.Size, h.Linkname, content = int64(len(e.Text)), "", e.Text
		}
		if err := w.WriteHeader(h); err != nil {
			return nil, err
		}
		if _, err := io.WriteString(w, content); err != nil {
			return nil, err
		}
	}
	err := w.Close()
	return data.Bytes(), err
}

// New returns an image for this machine, with these variables and layers.
func New(env []string, layers ...[]Entry) (v1.Image, error) {
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"}, Config: v1.Config{Env: env},
	})
	for _, entries := range layers {
		data, errTar := Tar(entries...)
		layer, errLayer := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil })
		if err := errors.Join(err, errTar, errLayer); err != nil {
			return nil, err
		}
		image, err = mutate.AppendLayers(image, layer)
	}
	return image, err
}

// Busybox returns a layer with busybox, and a link to it for each of its programs.
func Busybox() ([]Entry, error) {
	file, err := exec.LookPath("busybox")
	if err != nil {
		return nil, fmt.Errorf("%w; install busybox-static", err)
	}
	entries, errCopy := Programs(file)
	names, errList := exec.Command(file, "--list").Output()
	for name := range strings.FieldsSeq(string(names)) {
		if name != "busybox" {
			entries = append(entries, Symlink("bin/"+name, file))
		}
	}
	return entries, errors.Join(errCopy, errList)
}

// Programs returns a layer with these programs and their libraries, at the paths that they have here.
func Programs(files ...string) (entries []Entry, err error) {
	listing, _ := exec.Command("ldd", files...).Output() // it fails for a static program
	seen := map[string]bool{}
	for _, file := range append(strings.Fields(string(listing)), files...) {
		if !strings.HasPrefix(file, "/") || strings.HasSuffix(file, ":") || seen[file] {
			continue
		}
		data, err := os.ReadFile(file)
		if err != nil {
			return nil, err
		}
		entries, seen[file] = append(entries, Entry{tar.TypeReg, file[1:], 0o755, string(data)}), true
	}
	return entries, nil
}
