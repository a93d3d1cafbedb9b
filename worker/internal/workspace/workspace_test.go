//go:build linux

package workspace

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/protocol"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// open makes a session's directory, whose state.json no verb may reach.
func open(t *testing.T, noFollow bool) (f *Files, dir string) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	check(t, err)
	shared := map[string]string{"/home/user": dir + "/scratch", "/tmp": dir + "/tmp"}
	for _, dir := range shared {
		check(t, os.Mkdir(dir, 0o700))
	}
	check(t, os.WriteFile(dir+"/state.json", []byte("secret"), 0o600))
	f, err = Open(dir, "/home/user", shared, noFollow, 1<<30)
	check(t, err)
	t.Cleanup(f.Close)
	return f, dir
}

func TestNoPathLeadsOut(t *testing.T) {
	for _, noFollow := range []bool{false, true} {
		f, dir := open(t, noFollow)
		for name, target := range map[string]string{"up": "..", "host": "/proc/self/root" + dir, "state": "../state.json", "loop": "loop"} {
			check(t, os.Symlink(target, dir+"/scratch/"+name))
		}
		check(t, os.WriteFile(dir+"/scratch/mine", nil, 0o600))
		for _, p := range []string{"../state.json", `\x2e\x2e/state.json`, "/tmp/../state.json", "up/state.json", "host/state.json", "loop/x", "/home/user2/x", "a\x00"} {
			_, readErr := f.Read([]*pb.File{{Path: p}}, nil)
			_, writeErr := f.Write([]*pb.File{{Path: p, Data: []byte("x")}})
			_, moveErr := f.Move("mine", p)
			_, listErr := f.List(filepath.Dir(p)+"/up", "", 0, false)
			_, _ = f.Write([]*pb.File{{Path: p, Kind: pb.KindNone}})
			for _, err := range []error{readErr, writeErr, moveErr, listErr} {
				if code := protocol.AsRefusal(err).GetCode(); code == "" || code == pb.CodeUnavailable {
					t.Errorf("%q: %v", p, err)
				}
			}
		}
		if _, err := f.Read([]*pb.File{{Path: "state"}}, nil); err == nil {
			t.Error("a link was read through")
		}
		_, _ = f.Write([]*pb.File{{Path: "state", Data: []byte("x")}})
		if _, err := f.Write([]*pb.File{{Path: "x", Upload: "../state.json"}}); err == nil {
			t.Error("an upload has a path for its name")
		}
		if data, _ := os.ReadFile(dir + "/state.json"); string(data) != "secret" {
			t.Fatalf("it holds %q", data)
		}
	}
}

func TestALinkMeansWhatItDoesToAJob(t *testing.T) {
	f, dir := open(t, false)
	_, err := f.Write([]*pb.File{
		{Path: "/tmp/d/", Kind: pb.KindDirectory, Mode: new(uint32(0o555))},
		{Path: "l", Kind: pb.KindSymlink, LinkTarget: "../../tmp/d"},
		{Path: "/tmp/abs", Kind: pb.KindSymlink, LinkTarget: "/home/user/l/f"},
		{Path: "/tmp/abs", Data: []byte("x"), Mode: new(uint32(0o4200))},
	})
	check(t, err)
	t.Cleanup(func() { _ = os.Chmod(dir+"/tmp/d", 0o700) })
	got, err := f.Read([]*pb.File{{Path: "l/f"}}, nil)
	if info, _ := os.Stat(dir + "/tmp/d/f"); err != nil || string(got[0].Data) != "x" || info.Mode() != 0o200 {
		t.Fatal(got, err, info)
	}
}

func TestAnUploadResumesAndAPieceMayComeTwice(t *testing.T) {
	f, dir := open(t, true)
	hash, _, _ := protocol.Hash(strings.NewReader("abcd"))
	piece := func(offset int64, data string, more bool) string {
		_, err := f.Write([]*pb.File{{Path: "f", Upload: "u", Hash: hash, Offset: offset, Data: []byte(data), More: more}})
		return protocol.AsRefusal(err).GetCode()
	}
	got := []string{piece(0, "a", true), piece(1, "x", false), piece(0, "a", true), piece(1, "b", true), piece(1, "b", true), piece(3, "d", false)}
	if want := []string{"", pb.CodeDigestMismatch, "", "", "", pb.CodeWrongState}; !slices.Equal(got, want) {
		t.Fatalf("%q", got)
	}
	if files, err := f.Stat([]*pb.File{{Path: "f", Upload: "u"}}, true); err != nil || files[0].Kind != pb.KindNone || files[0].Offset != 2 {
		t.Fatal(files, err)
	}
	if _, err := f.Write([]*pb.File{{Path: "d", Kind: pb.KindDirectory, Upload: "u", More: true}}); err == nil {
		t.Fatal("a piece that is on no record had an effect")
	}
	codes := piece(2, "cd", false) + piece(2, "cd", false)
	if data, _ := os.ReadFile(dir + "/scratch/f"); codes != "" || string(data) != "abcd" {
		t.Fatalf("%q, %q", codes, data)
	}
}

func TestPagesListEachPathOnce(t *testing.T) {
	f, dir := open(t, true)
	long := strings.Repeat("n", 200)
	for _, name := range []string{"a", "a-b", "a/c"} {
		check(t, os.Mkdir(dir+"/scratch/"+name, 0o700))
		for i := range 400 {
			check(t, os.Symlink("x", fmt.Sprint(dir, "/scratch/", name, "/", long, i)))
		}
	}
	for depth, want := range map[int]int{0: 1203, 1: 2, 2: 803} {
		var paths []string
		for after, pages := "", 0; after != "" || pages == 0; pages++ {
			page, err := f.List("", after, depth, true)
			check(t, err)
			for _, file := range page.Files {
				paths = append(paths, file.Path)
			}
			if after = page.GetNext(); depth == 0 && pages == 0 && after == "" {
				t.Fatal("it took one page")
			}
		}
		if distinct := len(slices.Compact(slices.Sorted(slices.Values(paths)))); len(paths) != want || distinct != want {
			t.Errorf("depth %d: %d paths, of which %d differ", depth, len(paths), distinct)
		}
	}
}

func TestAHugeSparseFileIsNotHashed(t *testing.T) {
	f, dir := open(t, true)
	check(t, os.WriteFile(dir+"/scratch/hole", nil, 0o600))
	check(t, os.Truncate(dir+"/scratch/hole", 1<<40))
	if page, err := f.List("", "", 0, true); err != nil || page.Files[0].Hash != "" {
		t.Fatal(page, err)
	}
}

func TestARenamedFileNeedsNoData(t *testing.T) {
	f, dir := open(t, true)
	content := strings.Repeat("x", 2*protocol.MaxData) + "!"
	check(t, os.WriteFile(dir+"/scratch/a", []byte(content), 0o600))
	hash, _, _ := protocol.Hash(strings.NewReader(content))
	if _, err := f.Write([]*pb.File{{Path: "d/b", MovedFrom: "a", Hash: "sha256:0"}}); protocol.AsRefusal(err).GetCode() != pb.CodeDigestMismatch {
		t.Fatal(err)
	}
	for range 2 { // as when the answer is lost
		_, err := f.Write([]*pb.File{{Path: "d/b", MovedFrom: "a", Hash: hash}})
		check(t, err)
	}
	for secret, masked := range map[byte]bool{'!': true, '?': false} {
		pieces, err := f.Read([]*pb.File{{Path: "d/b", Hash: hash}}, func(data []byte) {
			if i := slices.Index(data, secret); i >= 0 {
				data[i] = '*'
			}
		})
		check(t, err)
		if len(pieces[0].Data) > 0 || pieces[0].More || pieces[0].Masked != masked {
			t.Errorf("with %c masked: %d bytes, masked %v", secret, len(pieces[0].Data), pieces[0].Masked)
		}
	}
}
