//go:build linux

package changeset_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/airlock/airlock/worker/internal/changeset"
	ot "github.com/airlock/airlock/worker/internal/changeset/overlaytest"
)

func (w *world) diff(only string, names ...string) string {
	w.t.Helper()
	var out strings.Builder
	ot.Check(w.t, w.Diff(&out, only, names...))
	return out.String()
}

const diffOfD = `diff --git a/d/old b/d/old
deleted file mode 100644
--- a/d/old
+++ /dev/null
@@ -1 +0,0 @@
-old
`

const diffOfEveryKind = `diff --git a/a.txt b/a.txt
old mode 100644
new mode 100755
--- a/a.txt
+++ b/a.txt
@@ -1 +1 @@
-a
+b
\ No newline at end of file
diff --git a/binary b/binary
Binary files a/binary and b/binary differ (2 B to 1 B)
` + diffOfD + `diff --git a/empty b/empty
new file mode 040755
diff --git a/huge b/huge
new file mode 100644
Large files /dev/null and b/huge differ (0 B to 2.1 MB)
diff --git "a/odd\033\377" "b/odd\033\377"
new file mode 120000
--- /dev/null
+++ "b/odd\033\377"
@@ -0,0 +1 @@
+/etc
\ No newline at end of file
`

func everyKind(t *testing.T) *world {
	w := newWorld(t, ot.Write("binary", "\x00\x01"))
	w.hold("job", ot.Write("a.txt", "b"), ot.Chmod("a.txt", 0o755), ot.Write("binary", "x"), ot.Remove("d"), ot.Mkdir("empty"),
		ot.Grow("huge", 1<<21, ""), ot.Symlink("odd\x1b\xff", "/etc"))
	return w
}

func TestDiffOutlivesTheHostsFiles(t *testing.T) {
	w := everyKind(t)
	ot.Check(t, os.RemoveAll(w.ws))
	equal(t, w.diff("", "job"), diffOfEveryKind)
	equal(t, w.diff("d", "job"), diffOfD)
	equal(t, w.diff(w.ws+"/d/old", "job"), diffOfD)
}

func TestDiffOfAChain(t *testing.T) {
	w := newWorld(t)
	w.hold("1", ot.Rename("d", "e"), ot.Write("temp", "t"), ot.Write("a.txt", "changed"))
	w.hold("2", ot.Rename("e/old", "f"), ot.Remove("e"), ot.Remove("temp"))
	w.hold("3", ot.Op{Verb: "append", Path: "f", Arg: "more\n"}, ot.Write("a.txt", "a\n"))
	equal(t, w.diff("", "1", "2", "3"), `diff --git a/d/old b/f
rename from d/old
rename to f
--- a/d/old
+++ b/f
@@ -1 +1,2 @@
 old
+more
`)
}

func TestDiffOfALargeDeletionReadsTheHostWhileItCan(t *testing.T) {
	var files []ot.Op
	for i := range 201 {
		files = append(files, ot.Write(fmt.Sprintf("many/%03d", i), "text\n"))
	}
	w := newWorld(t, files...)
	w.hold("job", ot.Remove("many"))
	equal(t, strings.Count(w.diff("", "job"), "\n-text\n"), 201)
	ot.Do(t, w.ws, ot.Write("many/200", "late\n"))
	equal(t, w.diff("many/200", "job"), `diff --git a/many/200 b/many/200
deleted file mode 100644
Files a/many/200 and /dev/null differ (5 B to 0 B); the old content is not kept
`)
}

func TestTheFirstSetFormat(t *testing.T) {
	w := newWorld(t)
	fixture, err := os.ReadFile("testdata/set-v1")
	ot.Check(t, err)
	file := w.Dir() + "/sets/job"
	ot.Check(t, os.WriteFile(file, fixture, 0o600))
	equal(t, w.diff("", "job"), diffOfEveryKind)
	ot.Check(t, w.Stack(w.delta, "job"))

	ot.Check(t, os.WriteFile(file, fixture[:len(fixture)/2], 0o600))
	wantErr(t, w.Stack(w.delta, "job"), changeset.ErrCorrupt)
	fixture[len(fixture)-1] = 0xff
	ot.Check(t, os.WriteFile(file, fixture, 0o600))
	wantErr(t, w.Stack(w.delta, "job"), changeset.ErrVersion)
}
