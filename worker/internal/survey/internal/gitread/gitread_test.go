package gitread

import (
	"bytes"
	"compress/zlib"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
	"time"
)

func git(t testing.TB, dir string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "git", append([]string{"-C", dir, "-c", "user.name=t", "-c", "user.email=t@example.invalid"}, args...)...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "GIT_CEILING_DIRECTORIES=" + filepath.Dir(dir), "GIT_CONFIG_NOSYSTEM=1"}
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("git %v: %v", args, err)
	}
	return string(out)
}

func write(t testing.TB, name, content string) {
	t.Helper()
	if err := os.WriteFile(name, []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
}

// packed makes a repository whose pack has chains of deltas.
func packed(t testing.TB, settings ...string) string {
	dir, content := t.TempDir(), strings.Repeat("a line that stays\n", 100)
	git(t, dir, "init")
	for i := range 6 {
		content += fmt.Sprintln("and one more", i)
		write(t, dir+"/file", content)
		write(t, fmt.Sprint(dir, "/file", i), content+"!")
		git(t, dir, "add", "-A")
		git(t, dir, "commit", "-m", "x")
	}
	git(t, dir, append(settings, "gc")...)
	return dir
}

func soon() time.Time { return time.Now().Add(time.Minute) }

func TestReadsWhatGitWrote(t *testing.T) {
	for version, offsets := range map[string]string{"2": "true", "4": "false"} {
		dir := packed(t, "-c", "repack.useDeltaBaseOffset="+offsets)
		git(t, dir, "update-index", "--index-version", version)
		r := Open(Files{os.DirFS("/"), soon()}, dir+"/.git")
		defer r.Close()
		for line := range strings.Lines(git(t, dir, "cat-file", "--batch-all-objects", "--batch-check")) {
			kind, data, err := r.Read(r.ParseID(line[:40]))
			if got := fmt.Sprintf("%s %s %d\n", line[:40], kind, len(data)); got != line || err != nil {
				t.Errorf("read %q, %v; git says %q", got, err, line)
			}
		}
		index, err := r.Index(r.Dir)
		got := ""
		for _, e := range index {
			got += fmt.Sprintf("%o %x 0\t%s\n", e.Mode, string(e.ID), e.Name)
		}
		if want := git(t, dir, "ls-files", "--stage"); got != want || err != nil {
			t.Errorf("index %s is %q, %v; git says %q", version, got, err, want)
		}
	}
}

func TestSettingsReadAsGitReadsThem(t *testing.T) {
	dir := t.TempDir()
	for _, config := range []string{
		"\ufeff[Core]\r\n\tBare\r\n\tPager = a  b # c\r\n", "[a] b = 1 ; x\n[c.D] e=\"  ;#\"\\\n f\\n\n",
		"[a \"B\\\"]\\c\"]k=\n", "[a]\n# \\\nb = \"x\\\\\"\nc = 1 # \\\nd=2", "[a][b]c=[d]",
	} {
		write(t, dir+"/config", config)
		settings, err := ParseConfig(config)
		got := ""
		for _, s := range settings {
			got += strings.Replace(s.Section+"."+s.Subsection+"."+s.Key, "..", ".", 1) + strings.TrimSuffix("\n"+s.Value, "\ntrue") + "\x00"
		}
		if want := git(t, dir, "config", "--file", "config", "--list", "-z"); got != want || err != nil {
			t.Errorf("%q reads as %q, %v; git says %q", config, got, err, want)
		}
	}
}

func TestClaimedSizeIsNotBelieved(t *testing.T) {
	var object bytes.Buffer
	w := zlib.NewWriter(&object)
	_, _ = w.Write([]byte("blob 999999999999\x00x"))
	_ = w.Close()
	r := Open(Files{fstest.MapFS{"g/objects/11/" + strings.Repeat("1", 38): {Data: object.Bytes()}}, soon()}, "/g")
	id := r.ParseID(strings.Repeat("1", 40))
	if _, _, err := r.Read(id); !errors.Is(err, errTooLarge) || r.Intact(id) {
		t.Errorf("got %v", err)
	}
}

// FuzzDamage changes one byte of a real pack, its index, and the staging index.
// Nothing may panic, and what still reads must be what it was.
func FuzzDamage(f *testing.F) {
	dir := packed(f)
	names, _ := filepath.Glob(dir + "/.git/objects/pack/*.*")
	good := Open(Files{os.DirFS("/"), soon()}, dir+"/.git")
	defer good.Close()
	ids, err := good.Packed(strings.TrimSuffix(names[0], filepath.Ext(names[0])))
	if err != nil {
		f.Fatal(err)
	}
	want := map[ID][]byte{}
	for _, id := range ids {
		_, want[id], _ = good.Read(id)
	}
	for at := range uint(200) {
		f.Add(uint8(at), at*13, byte(at*37))
	}
	names = append(names, dir+"/.git/index")
	f.Fuzz(func(t *testing.T, file uint8, at uint, value byte) {
		tree := fstest.MapFS{}
		for i, name := range names {
			data, err := os.ReadFile(name)
			if err != nil {
				t.Fatal(err)
			}
			if int(file)%len(names) == i {
				data[at%uint(len(data))] = value
			}
			tree[name[1:]] = &fstest.MapFile{Data: data}
		}
		r := Open(Files{tree, soon()}, dir+"/.git")
		defer r.Close()
		_, _ = r.Index(r.Dir)
		for id, content := range want {
			if _, data, err := r.Read(id); err == nil && !bytes.Equal(data, content) {
				t.Errorf("object %x reads wrongly", string(id))
			}
		}
	})
}
