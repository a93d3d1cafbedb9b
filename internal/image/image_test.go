package image

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/klauspost/compress/zstd"

	"github.com/airlock/airlock/internal/testkit/testimage"
)

type layer = []testimage.Entry

var file, dir, symlink, hardlink = testimage.File, testimage.Dir, testimage.Symlink, testimage.Hardlink

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// flatten describes the archive of a source, an entry to a word.
func flatten(t *testing.T, source Source, bounds Bounds) (img *Image, entries string, err error) {
	if source.Architecture == "" {
		source.Architecture = runtime.GOARCH
	}
	temp := t.TempDir()
	img, err = Read(t.Context(), source, temp, bounds)
	if left := must(os.ReadDir(temp)); len(left) > 0 {
		t.Errorf("it left %v", left)
	}
	if err != nil {
		return nil, "", err
	}
	defer img.Close()
	var stored bytes.Buffer
	ok(t, img.WriteArchive(&stored))
	plain := must(zstd.NewReader(&stored))
	defer plain.Close()
	var words []string
	for archive := tar.NewReader(plain); ; {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return img, strings.Join(words, " "), nil
		}
		ok(t, err)
		word := h.Name + map[byte]string{tar.TypeDir: "/", tar.TypeReg: "=", tar.TypeSymlink: "->", tar.TypeLink: "=>"}[h.Typeflag]
		word += h.Linkname + string(must(io.ReadAll(archive)))
		if !slices.Contains([]int64{0o644, 0o755, 0o777}, h.Mode) {
			word += fmt.Sprintf("(%o)", h.Mode)
		}
		words = append(words, word)
	}
}

func saved(t *testing.T, image v1.Image) Source {
	path := filepath.Join(t.TempDir(), "image.tar")
	ok(t, tarball.WriteToFile(path, must(name.NewTag("test:1")), image))
	return Source{Location: path}
}

func TestLayers(t *testing.T) {
	small := Bounds{Bytes: 100, Entries: 20, Paths: 30_000}
	for _, c := range []struct {
		name   string
		layers []layer
		want   string
	}{
		{"a later layer wins", []layer{{file("a", "1"), file("d/x", "1"), dir("e")}, {file("./a", "2"), file("/d", "2"), file("e/y", "2")}}, "a=2 d=2 e/ e/y=2"},
		{"a whiteout", []layer{{file("d/x", "1"), file("d/y", "1"), file("e/z", "1")}, {file("d/.wh.x", ""), file(".wh.e", "")}}, "d/ d/y=1"},
		{"a whiteout spares its own layer", []layer{{file("d/x", "1")}, {file("a", "2"), file("d/y", "2"), file(".wh.a", ""), file(".wh.d", "")}}, "a=2 d/ d/y=2"},
		{"an opaque directory", []layer{{file("d/x", "1"), file("d/s/x", "1")}, {file("d/s/y", "2"), file("d/.wh..wh..opq", ""), file("d/z", "2")}}, "d/ d/s/ d/s/y=2 d/z=2"},
		{"a whiteout of the parent", []layer{{file("d/x", "1")}, {file("d/.wh...", ""), file("d/.wh..", ""), file("d/.wh.", "")}}, "d/ d/x=1"},
		{"a hard link outlives its first name", []layer{{file("z", "1"), hardlink("b", "z"), hardlink("a", "/z")}, {file("z", "2")}}, "a=1 b=>a z=2"},
		{"through a link", []layer{{symlink("bin", "usr/bin")}, {file("bin/sh", "2")}}, "bin->usr/bin usr/ usr/bin/ usr/bin/sh=2"},
		{"links out stay in", []layer{{symlink("d/up", "../../.."), symlink("abs", "/etc"), file("d/up/x", "1"), file("abs/y", "1")}}, "abs->/etc d/ d/up->../../.. etc/ etc/y=1 x=1"},
		{"a file replaces a link", []layer{{symlink("a", "/etc/passwd")}, {file("a", "2")}}, "a=2"},
		{"devices and FIFOs", []layer{{file("a", "1")}, {{Type: tar.TypeChar, Name: "a"}, {Type: tar.TypeBlock, Name: "b"}, {Type: tar.TypeFifo, Name: "c"}}}, ""},
		{"modes", []layer{{{Type: tar.TypeReg, Name: "su", Mode: 0o6750}, {Type: tar.TypeReg, Name: "shut"}, {Type: tar.TypeDir, Name: "tmp", Mode: 0o3077}}}, "shut=(400) su=(750) tmp/(1777)"},

		{"a name that climbs", []layer{{file("d/../../x", "1")}}, "error: may not hold .."},
		{"a hard link that climbs", []layer{{hardlink("a", "../etc/passwd")}}, "error: may not hold .."},
		{"a hard link to the host", []layer{{symlink("etc", "/real"), hardlink("a", "etc/passwd")}}, "error: no file of the image"},
		{"a hard link to a directory", []layer{{dir("d"), hardlink("d/a", "d")}}, "error: no file of the image"},
		{"a loop", []layer{{symlink("a", "b"), symlink("b", "a"), file("a/x", "1")}}, "error: loop"},
		{"a long name", []layer{{file(strings.Repeat("n", 256), "")}}, "error: too long"},
		{"a long path", []layer{{file(strings.Repeat(strings.Repeat("n", 250)+"/", 13)+"x", "")}}, "error: too long"},
		{"too many bytes", []layer{{file("a", strings.Repeat("x", 60))}, {file("a", strings.Repeat("x", 60))}}, "error: larger than 100 B"},
		{"too many entries", []layer{{file(strings.Repeat("d/", 20)+"x", "")}}, "error: more than 20 entries"},
		{"too many long paths", []layer{{symlink("a", strings.Repeat(strings.Repeat("n", 250)+"/", 12))}, slices.Repeat(layer{dir("a/x")}, 5)}, "error: paths take more"},
		{"no layer", nil, "error: 0 layers"},
	} {
		_, got, err := flatten(t, saved(t, must(testimage.New(nil, c.layers...))), small)
		if cause, refused := strings.CutPrefix(c.want, "error: "); refused != (err != nil) || refused && !strings.Contains(err.Error(), cause) || !refused && got != c.want {
			t.Errorf("%s: got %q (%v), want %q", c.name, got, err, c.want)
		}
	}
}

func TestSources(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	image, other := must(testimage.New([]string{"A=b"}, layer{file("a", "1")})), must(testimage.New(nil, layer{file("other", "")}))
	forMachine := func(image v1.Image, architecture string) mutate.IndexAddendum {
		return mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: architecture}}}
	}
	index := mutate.AppendManifests(empty.Index, forMachine(other, "s390x"), forMachine(image, runtime.GOARCH))

	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	repository := strings.TrimPrefix(server.URL, "http://") + "/tools"
	ok(t, remote.WriteIndex(must(name.NewTag(repository+":1")), index))

	tagged := func(tag string) layout.Option {
		return layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": tag})
	}
	one, two := must(layout.Write(t.TempDir(), index)), must(layout.Write(t.TempDir(), empty.Index))
	ok(t, errors.Join(two.AppendIndex(index, tagged("mine")), two.AppendImage(other, tagged("other"))))

	both, zipped := filepath.Join(t.TempDir(), "both.tar"), &bytes.Buffer{}
	ok(t, tarball.MultiWriteToFile(both, map[name.Tag]v1.Image{must(name.NewTag("mine:1")): image, must(name.NewTag("other:1")): other}))
	zip := gzip.NewWriter(zipped)
	must(zip.Write(must(os.ReadFile(saved(t, image).Location))))
	ok(t, errors.Join(zip.Close(), os.WriteFile(both+".gz", zipped.Bytes(), 0o644)))

	digest := must(image.Digest()).String()
	for _, source := range []Source{
		{Location: repository + ":1"}, {Location: repository + "@" + digest}, {Location: string(one)}, {Location: string(two), Tag: "mine"},
		saved(t, image), {Location: both, Tag: "mine:1"}, {Location: both + ".gz"},
	} {
		if img, entries, err := flatten(t, source, DefaultBounds); err != nil || entries != "a=1" || img.Digest != digest || !slices.Equal(img.Env, []string{"A=b"}) {
			t.Errorf("%v gave %+v with %q (%v)", source, img, entries, err)
		}
	}
	for source, cause := range map[Source]string{
		{Location: string(two)}:                                        "pick one with --tag",
		{Location: both}:                                               "pick one with --tag",
		{Location: string(one), Architecture: "mips"}:                  "no image for linux/mips",
		{Location: both + ".gz", Architecture: "mips"}:                 `the workers need "linux/mips"`,
		{Location: t.TempDir()}:                                        "not an OCI layout",
		{Location: string(one) + "/index.json"}:                        "not an archive of 'docker save'",
		{Location: both + ".missing"}:                                  "no such file",
		{Location: repository + ":2"}:                                  "MANIFEST_UNKNOWN",
		saved(t, must(testimage.New([]string{"=x"}, layer{dir("d")}))): "not of the form NAME=value",
	} {
		if _, _, err := flatten(t, source, DefaultBounds); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%v gave %v, want %q", source, err, cause)
		}
	}
}

func TestAChangedPartIsRefused(t *testing.T) {
	image, forged := must(testimage.New([]string{"A=b"}, layer{file("a", "1")})), must(testimage.New([]string{"A=c"}, layer{file("a", "2")}))
	blobs := func(image v1.Image) []v1.Hash {
		manifest := must(image.Manifest())
		return []v1.Hash{must(image.Digest()), manifest.Config.Digest, manifest.Layers[0].Digest}
	}
	for i, part := range []string{"the manifest", "the configuration", "layer 1 of 1: it"} {
		path := must(layout.Write(t.TempDir(), empty.Index))
		ok(t, errors.Join(path.AppendImage(image), path.WriteImage(forged)))
		at := string(path) + "/blobs/sha256/"
		ok(t, os.Rename(at+blobs(forged)[i].Hex, at+blobs(image)[i].Hex))
		if _, _, err := flatten(t, Source{Location: string(path)}, DefaultBounds); err == nil || !strings.Contains(err.Error(), part+" has the digest") {
			t.Errorf("with another %s: %v", part, err)
		}
	}
}
