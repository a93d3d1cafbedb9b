// Package image reads an OCI image, and flattens its layers into the one archive that workers unpack.
//
// An image is untrusted. Its layers are applied to a tree in memory, so no name or link in them ever reaches
// a file system, and each part is checked against the digest that names it.
//
// The archive is a stored format: a tar, compressed with zstd, of directories, files and links in
// depth-first order. It has no owners, no extended attributes, no setuid or setgid files, and no special files.
package image

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/airlock/airlock/internal/disk"
	"github.com/airlock/airlock/internal/text"
)

// Bounds limit an image. They count all its layers, and so also what a later layer removes.
type Bounds struct {
	Bytes, Entries int64
	// Paths bounds the bytes of all paths and links' targets, and so the memory that adding and unpacking take.
	Paths int64
}

// DefaultBounds are what Airlock accepts.
var DefaultBounds = Bounds{Bytes: 32e9, Entries: 2_000_000, Paths: 256e6}

const (
	maxLayers = 256
	// maxEnv is small because each job's record has the variables.
	maxEnv = 32 << 10
)

// Image is a verified image. It must be closed.
type Image struct {
	// Digest is the manifest's.
	Digest       string
	Architecture string
	// Env holds NAME=value.
	Env  []string
	User User
	// Directory is its WORKDIR, or "" if that is the root.
	Directory string

	files *files
}

// Read fetches and verifies an image. Until it is closed, its files' content lies in a nameless file in tempDir.
func Read(ctx context.Context, source Source, tempDir string, bounds Bounds) (*Image, error) {
	spool, err := os.CreateTemp(tempDir, ".image-")
	if err != nil {
		return nil, err
	}
	img := &Image{files: newFiles(spool, bounds, disk.Of(tempDir).Room())}
	if err = os.Remove(spool.Name()); err == nil {
		err = img.read(ctx, source)
	}
	if err != nil {
		img.Close()
		return nil, fmt.Errorf("read the image %s: %w", text.Line(source.Location), err)
	}
	return img, nil
}

// Close frees the image's disk space.
func (img *Image) Close() { _ = img.files.spool.Close() } // nothing in it is kept

func (img *Image) read(ctx context.Context, source Source) error {
	found, err := source.open(ctx)
	if err != nil {
		return err
	}
	manifest, err := found.Manifest()
	if err != nil {
		return err
	}
	if err := verify("the configuration", found.RawConfigFile, manifest.Config.Digest); err != nil {
		return err
	}
	config, errConfig := found.ConfigFile()
	digest, errDigest := found.Digest()
	layers, errLayers := found.Layers()
	if err := errors.Join(errConfig, errDigest, errLayers); err != nil {
		return err
	}
	if err := check(config, len(layers), source.Architecture); err != nil {
		return err
	}
	img.Digest, img.Architecture, img.Env = digest.String(), source.Architecture, config.Config.Env
	for i, layer := range layers {
		if err := img.apply(ctx, layer, config.RootFS.DiffIDs[i]); err != nil {
			return fmt.Errorf("layer %d of %d: %w", i+1, len(layers), err)
		}
	}
	if img.User, err = img.files.user(cmp.Or(source.User, config.Config.User)); err == nil {
		img.Directory, err = img.files.workingDirectory(config.Config.WorkingDir)
	}
	return err
}

func check(config *v1.ConfigFile, layers int, architecture string) error {
	switch {
	case config.OS != "" && config.OS != "linux", config.Architecture != "" && config.Architecture != architecture:
		return fmt.Errorf("it is for %.40q, and the workers need \"linux/%s\"", config.OS+"/"+config.Architecture, architecture)
	case layers == 0 || layers > maxLayers:
		return fmt.Errorf("it has %d layers, and may have 1 to %d", layers, maxLayers)
	case layers != len(config.RootFS.DiffIDs):
		return fmt.Errorf("it has %d layers, and its configuration names %d", layers, len(config.RootFS.DiffIDs))
	case len(strings.Join(config.Config.Env, " ")) > maxEnv:
		return fmt.Errorf("its variables take more than %s", text.Bytes(maxEnv))
	}
	for _, pair := range config.Config.Env {
		if strings.Index(pair, "=") < 1 || strings.ContainsRune(pair, 0) {
			return fmt.Errorf("its variable %.40q is not of the form NAME=value", pair)
		}
	}
	return nil
}

// apply adds a layer. diffID is the digest of its tar, which the configuration gives whatever the compression is.
func (img *Image) apply(ctx context.Context, layer v1.Layer, diffID v1.Hash) error {
	stream, err := layer.Uncompressed()
	if err != nil {
		return err
	}
	defer func() { _ = stream.Close() }()
	sum := sha256.New()
	if err := img.files.apply(io.TeeReader(cancelable{ctx, stream}, sum)); err != nil {
		return err
	}
	if got := fmt.Sprintf("sha256:%x", sum.Sum(nil)); got != diffID.String() {
		return mismatch("it", got, diffID)
	}
	return nil
}

type cancelable struct {
	ctx context.Context
	r   io.Reader
}

func (c cancelable) Read(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.r.Read(p)
}
