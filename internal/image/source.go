package image

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// Source says where an image comes from.
type Source struct {
	// Location is an OCI layout's directory, the file of a `docker save`, or a reference to a registry.
	Location string
	// Tag picks one of the images of a layout or an archive.
	Tag string
	// Architecture is the workers', as Go names it.
	Architecture string
	// User, if set, takes the place of the image's USER.
	User string
}

func (s Source) open(ctx context.Context) (v1.Image, error) {
	info, err := os.Stat(s.Location)
	switch {
	case err == nil && info.IsDir():
		return s.openLayout()
	case err == nil && info.Mode().IsRegular():
		return s.openArchive(ctx)
	case err == nil:
		return nil, errors.New("it is neither a file nor a directory; save the image to a file first")
	case looksLikePath(s.Location): // a mistyped path must not be sent to a registry
		return nil, err
	case s.Tag != "":
		return nil, errors.New("a reference holds its own tag, as in debian:12")
	}
	ref, err := name.ParseReference(s.Location)
	if err != nil {
		return nil, errors.New("it is no file, no directory, and no reference such as debian:12")
	}
	return remote.Image(ref, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain), remote.WithPlatform(s.platform()))
}

func looksLikePath(s string) bool {
	return strings.IndexAny(s, "/.~") == 0 || slices.ContainsFunc([]string{".tar", ".gz", ".tgz", "/"}, func(end string) bool { return strings.HasSuffix(s, end) })
}

func (s Source) platform() v1.Platform {
	return v1.Platform{OS: "linux", Architecture: s.Architecture}
}

func (s Source) openArchive(ctx context.Context) (v1.Image, error) {
	opener := func() (io.ReadCloser, error) { return openPlainOrGzip(ctx, s.Location) }
	saved, err := tarball.LoadManifest(opener)
	if err != nil {
		return nil, fmt.Errorf("it is not an archive of 'docker save': %w", err)
	}
	if s.Tag != "" {
		tag, err := name.NewTag(s.Tag)
		if err != nil {
			return nil, err
		}
		return tarball.Image(opener, &tag)
	}
	if len(saved) != 1 {
		var tags []string
		for _, one := range saved {
			tags = append(tags, one.RepoTags...)
		}
		return nil, several(len(saved), tags)
	}
	return tarball.Image(opener, nil)
}

func several(count int, tags []string) error {
	return fmt.Errorf("it holds %d images; pick one with --tag, of %.100q", count, tags[:min(len(tags), 10)])
}

func openPlainOrGzip(ctx context.Context, path string) (io.ReadCloser, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = file.Close() }) // the library reads it without a context
	if unzipped, err := gzip.NewReader(file); err == nil {
		return struct {
			io.Reader
			io.Closer
		}{unzipped, file}, nil
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func (s Source) openLayout() (v1.Image, error) {
	index, err := layout.ImageIndexFromPath(s.Location)
	if err != nil {
		return nil, fmt.Errorf("it is not an OCI layout: %w", err)
	}
	const deepest = 4
	for range deepest {
		chosen, err := s.choose(index)
		if err != nil {
			return nil, err
		}
		if !chosen.MediaType.IsIndex() {
			found, err := index.Image(chosen.Digest)
			if err != nil {
				return nil, err
			}
			return found, verify("the manifest", found.RawManifest, chosen.Digest)
		}
		if index, err = index.ImageIndex(chosen.Digest); err != nil {
			return nil, err
		}
		if err := verify("an index", index.RawManifest, chosen.Digest); err != nil {
			return nil, err
		}
		s.Tag = ""
	}
	return nil, fmt.Errorf("its indexes are nested more than %d deep", deepest)
}

// choose returns the one entry of an index that has the source's tag and platform.
func (s Source) choose(index v1.ImageIndex) (v1.Descriptor, error) {
	listed, err := index.IndexManifest()
	if err != nil {
		return v1.Descriptor{}, err
	}
	var fitting []v1.Descriptor
	var tags []string
	for _, d := range listed.Manifests {
		tag := d.Annotations["org.opencontainers.image.ref.name"]
		known := slices.ContainsFunc(fitting, func(other v1.Descriptor) bool { return other.Digest == d.Digest })
		if !known && (s.Tag == "" || tag == s.Tag) && (d.Platform == nil || d.Platform.Satisfies(s.platform())) {
			fitting, tags = append(fitting, d), append(tags, tag)
		}
	}
	switch {
	case len(fitting) == 1:
		return fitting[0], nil
	case len(fitting) > 1:
		return v1.Descriptor{}, several(len(fitting), tags)
	case s.Tag != "":
		return v1.Descriptor{}, fmt.Errorf("it holds no image for linux/%s with the tag %q", s.Architecture, s.Tag)
	}
	return v1.Descriptor{}, fmt.Errorf("it holds no image for linux/%s", s.Architecture)
}

// verify checks a part against its digest, which the library does only for what comes from a registry.
func verify(what string, read func() ([]byte, error), want v1.Hash) error {
	data, err := read()
	if err != nil {
		return err
	}
	if got, _, _ := v1.SHA256(bytes.NewReader(data)); got != want { // reading memory cannot fail
		return mismatch(what, got.String(), want)
	}
	return nil
}

func mismatch(what, got string, want v1.Hash) error {
	return fmt.Errorf("%s has the digest %s and should have %s: it is damaged, or was changed", what, got, want)
}
