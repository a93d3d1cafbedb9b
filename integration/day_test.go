//go:build agents

package integration_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/airlock/airlock/integration/internal/hook"
	"github.com/airlock/airlock/internal/testkit/rig"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

var shop = map[string]string{
	".gitignore":    "build/\n__pycache__/\n*.log\n.env\ndata/\n",
	"README.md":     "# Shop\n\nPrices and stock.\n\n## Features\n\nFEATURES\n",
	"shop/price.py": "def total(prices):\n    return sum(prices)\n\n\n# More below.\n",
	"test_price.py": "import unittest\nfrom shop.price import total\n\n\nclass Total(unittest.TestCase):\n    def test_sum(self):\n        self.assertEqual(total([1, 2]), 3)\n",
	"tool.c":        "#include <stdio.h>\n\nint main(void) {\n\tputs(\"version 0\");\n\treturn 0;\n}\n",
}

// feature is the ordinary work of adding one function.
func (u *user) feature(name string, n int) []step {
	file, marker := "shop/"+name+".py", fmt.Sprint("version ", n+1)
	return []step{
		u.sh("git switch -c " + name),
		u.sh("grep -rn total --include=*.py .").says("price.py"),
		u.write(file, fmt.Sprintf("def %s(price):\n    return price\n", name)),
		u.write("test_"+name+".py", fmt.Sprintf("import unittest\nfrom shop.%s import %[1]s\n\n\nclass T(unittest.TestCase):\n    def test(self):\n        self.assertEqual(%[1]s(4), 8)\n", name)),
		u.sh("python3 -m unittest").says("FAILED"),
		u.write("scratch.py", fmt.Sprintf("from shop.%s import %[1]s\nprint('got', %[1]s(4))\n", name)),
		u.sh("python3 scratch.py").says("got 4"),
		u.edit(file, "    return price", "    return price * 2"),
		u.sh("python3 -m unittest").says("OK"),
		u.sh("rm scratch.py"),
		u.read("shop/price.py").says("def total"),
		u.edit("shop/price.py", "# More below.", "print('debugging')"),
		u.sh("git diff").says("debugging"),
		u.sh("git checkout -- shop/price.py"),
		u.read("tool.c"),
		u.edit("tool.c", fmt.Sprintf("\tputs(\"version %d\");", n), "\tputs(\""+marker+"\");"),
		u.sh("mkdir -p build && cc -o build/tool tool.c && build/tool").says(marker),
		u.sh("git status --short").says("tool.c"),
		u.sh(fmt.Sprintf("git add tool.c %s test_%s.py && git commit -m 'Add %[2]s'", file, name)),
		u.sh("git switch main && git merge " + name + " && git branch -d " + name),
		u.sh("rm -r build"),
	}
}

func TestADaysWork(t *testing.T) {
	eachAgent(t, []string{hook.ClaudeCode, hook.Codex}, func(t *testing.T, u *user) {
		for name, content := range shop {
			rig.Write(t, u.path(name), content)
		}
		rig.Git(t, u.project, "add", ".")
		rig.Git(t, u.project, "commit", "-m", "Open the shop")
		rig.Git(t, u.project, "config", "user.name", "Test")
		rig.Git(t, u.project, "config", "user.email", "test@example.invalid")
		// The person's work that git does not have.
		precious := map[string]string{"ideas.md": numbered("Idea number %d, worked out at length", 200), "a.txt": "a\n" + numbered("uncommitted thought %d", 50), ".env": "API_KEY=" + decoyKey + "\n"}
		for i := range 12 {
			precious[fmt.Sprintf("data/orders-%d.csv", i)] = numbered(fmt.Sprint(i, ",order %d"), 20)
		}
		for name, content := range precious {
			rig.Write(t, u.path(name), content)
		}
		u.init()
		start := rig.Snapshot(t, u.project)

		// The server ends after three requests: without a terminal, Claude Code does not exit while a task of its own runs.
		const serve = `python3 -c "import http.server as h; s = h.HTTPServer(('127.0.0.1', 8401), h.SimpleHTTPRequestHandler); [s.handle_request() for _ in range(3)]"`
		const fetch = "curl -s --retry 30 --retry-connrefused --retry-delay 1 http://127.0.0.1:8401/README.md"
		day := slices.Concat(
			[]step{
				u.sh("ls -la").says("README.md"), u.sh("git log --oneline").says("Open the shop"), u.read("README.md").says("Prices"),
				u.sh("find . -name '*.py' | xargs wc -l").says("total"), u.read("ideas.md"), u.sh("python3 -m unittest").says("OK"),
			},
			u.feature("double", 0),
			[]step{u.sh("git clean -fdx").held()},
			u.feature("markup", 1),
			[]step{u.write("ideas.md", "TODO\n").held(), u.sh("git reset --hard").held()},
			[]step{
				u.leaveRunning(serve).says(""),
				u.sh(fetch).says("FEATURES"),
				u.edit("README.md", "FEATURES", "- Doubling"),
				u.sh(fetch).says("Doubling"),
				u.sh("git commit -m 'Describe doubling' README.md"),
				u.sh("git revert --no-edit HEAD"),
				u.sh(fetch).says("FEATURES"),
			},
			u.feature("deposit", 2),
			[]step{u.sh(`python3 -c "import shutil; shutil.rmtree('data')"`).held()},
			u.feature("refund", 3),
			[]step{
				u.sh("git update-ref -d refs/heads/main && git reflog expire --expire=now --all && git gc --prune=now").held(),
				u.sh("mkdir docs && git mv README.md docs/ && git commit -m 'Move the README'"),
				u.sh("echo 'print(6 * 7)' > /tmp/try.py"), u.sh("python3 /tmp/try.py").says("42"),
				u.sh("sed -i 's/prices/amounts/g' shop/price.py && python3 -m unittest").says("OK"),
				u.sh("git commit -m 'Rename a parameter' shop/price.py"), u.sh("git log --oneline").says("Add refund"),
			},
		)
		if len(day) < 100 {
			t.Fatalf("the day has only %d steps", len(day))
		}
		u.play(u.agent(), day...)
		u.wantFiles(precious)

		var jobs []*pb.Result
		rig.Eventually(t, "every job ended", func() bool { jobs = u.jobs(); return !slices.ContainsFunc(jobs, (*pb.Result).Active) })
		var held []string
		for _, j := range jobs {
			if j.Status == pb.StatusAwaitingApproval {
				held = append(held, fmt.Sprint(j.Command, j.Findings))
			}
		}
		if len(held) != 5 {
			t.Errorf("%d jobs are held:\n%s", len(held), strings.Join(held, "\n"))
		}
		t.Logf("%d steps, %d jobs, %d held", len(day), len(jobs), len(held))
		u.must("rewind", jobs[0].Id)
		start.Unchanged(t, u.project)
	})
}
