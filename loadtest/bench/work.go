//go:build linux

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func (b *bench) realWork() {
	defer b.releaseRunsc()
	check(os.MkdirAll(filepath.Join(b.Dir, "peer"), 0o755))

	repository := b.newWorkspace(10_000)
	time.Sleep(time.Second) // git reads every file that is as young as its index
	must(b.bash("", repository, "git init -q . 2>/dev/null && git add -A && git -c gc.auto=0 -c user.name=b -c user.email=b@example.invalid commit -qm all", "").do())
	b.compare("git status, 10,000 files", repository, "git status --short", pb.LaneNamespace, 15)

	module := b.newWorkspace(0)
	write(filepath.Join(module, "go.mod"), "module example\n\ngo 1.21\n")
	write(filepath.Join(module, "main.go"), "package main\n\nimport (\n\"encoding/json\"\n\"os\"\n)\n\nfunc main() { json.NewEncoder(os.Stdout).Encode(n) }\n")
	// Each run has a new constant, so it compiles and links; the standard library is cached.
	b.compare("a Go build", module, `echo "package main; const n = 1$RANDOM$RANDOM" > n.go && go build -o out .`, pb.LaneGVisor, 5)

	project := b.newWorkspace(0)
	for i := range 40 {
		test := "    def test_%d(self):\n        self.assertEqual(json.loads(json.dumps(list(range(5000))))[-1], 4999)\n"
		source := strings.Builder{}
		for j := range 10 {
			fmt.Fprintf(&source, test, j)
		}
		write(filepath.Join(project, fmt.Sprintf("test_%d.py", i)), "import json, unittest\nclass T(unittest.TestCase):\n"+source.String())
	}
	b.compare("a Python test run", project, "python3 -B -m unittest 2>/dev/null", pb.LaneGVisor, 5)
}

// compare times a script that prints nothing: bare, in Airlock, and under its lane's runtime alone.
func (b *bench) compare(label, dir, script, lane string, rounds int) {
	direct := b.runscDo
	if lane == pb.LaneNamespace {
		direct = b.bubblewrap
	}
	own := b.newAgent(dir, true).runs("Airlock, "+label, &pb.Request{Command: script}, func(r *pb.Result) bool { return r.Lane == lane && r.Stdout == "" })
	own.tidy = nil // canceling a job would empty the agent's caches
	all := withPauses(b.ctx, 2, rounds, thinkTime, b.bash(label, dir, script, ""), direct(label, dir, script, ""), own)
	b.report.atMost(fmt.Sprintf("%s, over its runtime alone (%.1f × bare)", label, all[2].median()/all[0].median()), all[2].median()/all[1].median(), 1.3, "×")
}

func (b *bench) scale() {
	agents := map[int]agent{}
	for _, files := range []int{100, 10_000, 100_000} {
		agents[files] = b.newAgent(b.newWorkspace(files), false).probed()
	}
	edit := func(files int) subject {
		return agents[files].runs(fmt.Sprint("one edit among ", files, " files"), &pb.Request{Command: "echo b >> a.txt"},
			func(r *pb.Result) bool { return r.Impact.FilesModified == 1 })
	}
	edits := withPauses(b.ctx, 5, max(b.samples/4, 1), thinkTime, edit(100), edit(100_000))
	b.report.atMost("One edit among 100,000 files, over among 100", edits[1].median()/edits[0].median(), 1.5, "×")

	remove := func(files int) subject {
		return agents[files].runs(fmt.Sprint("deleting ", files, " files"), &pb.Request{Command: "rm -r d"},
			func(r *pb.Result) bool { return r.Impact.FilesDeleted == int64(files) })
	}
	var removals []*series
	grew := b.growth(func() { removals = withPauses(b.ctx, 0, 3, time.Second, remove(10_000), remove(100_000)) })
	b.report.atMost("Deleting 100,000 files, growth of the airlock process", grew, 500, "MB")
	b.report.atMost("Deleting 100,000 files, over 10,000", removals[1].median()/removals[0].median(), 12, "×")
}
