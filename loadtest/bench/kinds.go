//go:build linux

package main

import (
	"fmt"
	"path/filepath"
	"strings"
	"time"

	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// kind is one kind of real work. Its script prints nothing, and writes only below out/ and made/.
type kind struct {
	name, lane, script string
	// furnish fills a workspace. A size of 1 is what the name says.
	furnish func(b *bench, dir string, size int)
}

var kinds = []kind{
	{"git status, 10,000 files", pb.LaneNamespace, "git status --short", (*bench).repository},
	{"grep -r, 10,000 files", pb.LaneNamespace, "grep -r needle src || true", (*bench).sources},
	{"one Python test", pb.LaneGVisor, "python3 -B -m unittest 2>/dev/null", (*bench).pythonTests},
	{"one Node test", pb.LaneGVisor, "node --test >/dev/null", (*bench).nodeTests},
	{"go test, all built", pb.LaneGVisor, "go test -count=1 ./... >/dev/null", (*bench).goTests},
	{"gcc, 12 small files", pb.LaneGVisor, "mkdir -p out && gcc -o out/program *.c", (*bench).cSources},
	{"Python reads 10,000 files", pb.LaneGVisor, "python3 -B read.py", (*bench).pythonReader},
	{"Python writes 3,000 files", pb.LaneGVisor, "python3 -B write.py", (*bench).pythonWriter},
}

func (b *bench) sources(dir string, size int) {
	for i := range 10_000 * size {
		write(filepath.Join(dir, "src", fmt.Sprint(i/100), fmt.Sprint(i, ".txt")), strings.Repeat(fmt.Sprintln("a line of file", i), 20))
	}
}

func (b *bench) repository(dir string, size int) {
	b.sources(dir, size)
	time.Sleep(time.Second) // git reads every file that is as young as its index
	must(b.bash("", dir, "git init -q . 2>/dev/null && git add -A && git -c gc.auto=0 -c maintenance.auto=false "+
		"-c user.name=b -c user.email=b@example.invalid commit -qm all", "").do())
}

func (b *bench) pythonTests(dir string, size int) {
	for i := range size {
		write(filepath.Join(dir, fmt.Sprintf("test_%d.py", i)), `import json, unittest
class T(unittest.TestCase):
    def test(self):
        self.assertEqual(json.loads(json.dumps(list(range(5000))))[-1], 4999)
`)
	}
}

func (b *bench) nodeTests(dir string, size int) {
	for i := range size {
		write(filepath.Join(dir, fmt.Sprintf("%d.test.js", i)), `require("node:test")("sum", () => require("node:assert").equal(1 + 2, 3));`)
	}
}

func (b *bench) goTests(dir string, size int) {
	write(filepath.Join(dir, "go.mod"), "module example\n\ngo 1.21\n")
	for i := range size {
		write(filepath.Join(dir, fmt.Sprint("p", i), "p_test.go"), `package p
import "testing"
func TestSum(t *testing.T) { if 1+2 != 3 { t.Fail() } }
`)
	}
}

func (b *bench) cSources(dir string, size int) {
	write(filepath.Join(dir, "main.c"), "int main(void) { return 0; }\n")
	for i := range 12*size - 1 {
		write(filepath.Join(dir, fmt.Sprint("f", i, ".c")), fmt.Sprintf("#include <stdio.h>\nint f%d(void) { return puts(\"hello\"); }\n", i))
	}
}

func (b *bench) pythonReader(dir string, size int) {
	b.sources(dir, size)
	write(filepath.Join(dir, "read.py"), fmt.Sprintf(`import os
sizes = [len(open(os.path.join(top, name), "rb").read()) for top, _, names in os.walk("src") for name in names]
assert len(sizes) == %d
`, 10_000*size))
}

func (b *bench) pythonWriter(dir string, size int) {
	write(filepath.Join(dir, "write.py"), fmt.Sprintf(`import os
top = "made/" + os.urandom(4).hex()
for i in range(%d):
    if i %% 100 == 0:
        os.makedirs(f"{top}/{i // 100}")
    with open(f"{top}/{i // 100}/{i}.txt", "w") as f:
        f.write(f"a line of file {i}\n" * 20)
`, 3_000*size))
}
