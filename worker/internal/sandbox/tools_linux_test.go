package sandbox

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestToolchains(t *testing.T) {
	// Each is asked where it is, since PATH may hold a version manager's shim.
	var read, bins []string
	for _, ask := range [][]string{
		{"python3", "-c", "import sys; print(sys.executable)"}, {"node", "-p", "process.execPath"}, {"sh", "-c", `echo "$(go env GOROOT)/bin/go"`},
	} {
		out, err := exec.Command(ask[0], ask[1:]...).Output()
		if err != nil {
			t.Fatalf("%s: %v", ask[0], err)
		}
		bin := filepath.Dir(resolveAll(strings.TrimSpace(string(out))))
		read, bins = append(read, filepath.Dir(bin)), append(bins, bin)
	}
	bothLanes(t, func(t *testing.T, w *world) {
		w.spec.Read = read
		w.write(w.ws+"/c.c", "#include <stdio.h>\nint main(void) { puts(\"c\"); }\n")
		w.write(w.ws+"/go.mod", "module m\n\ngo 1.21\n")
		w.write(w.ws+"/g/g.go", "package g\n\nfunc F() int { return 1 }\n")
		w.write(w.ws+"/p.py", `import os, pty, sqlite3
from multiprocessing import Lock, shared_memory
Lock(), pty.openpty()
m = shared_memory.SharedMemory(create=True, size=8)
m.close(), m.unlink()
db = sqlite3.connect("db")
db.executescript("pragma journal_mode=wal; create table t(x); insert into t values ('python')")
print(db.execute("select x from t").fetchone()[0])
`)
		w.check(w.run(Job{Env: []string{"PATH=" + strings.Join(bins, ":") + ":/usr/bin:/bin"}, Script: `set -e
			gcc c.c -o c; ./c
			python3 p.py
			node -e 'console.log(require("child_process").execSync("echo node").toString().trim())'
			go build ./g; test -d ~/.cache/go-build; echo go
			git init -q; git add -A; git commit -qm first; git log --format=%s
			tar c --owner 1234 a.txt | tar x -C /tmp`}), "c\npython\nnode\ngo\nfirst\n")
		if _, err := os.Stat(w.home + "/.cache"); err == nil {
			t.Error("the cache reached the real home")
		}
	})
}

// Unlike mv, a program that calls rename has nothing to fall back on.
func TestRenamingADirectoryOfTheHost(t *testing.T) {
	bothLanes(t, func(t *testing.T, w *world) {
		w.write(w.ws+"/d/shut/f", "f\n")
		w.write(w.ws+"/holds/key", "secret")
		w.spec.Deny = append(w.spec.Deny, w.ws+"/holds/key")
		w.must(errors.Join(os.Symlink("old", w.ws+"/d/link"), os.Chmod(w.ws+"/d/shut", 0o500)))
		defer func() { w.must(os.Chmod(w.ws+"/d/shut", 0o700)) }()
		const rename = `r() { perl -e 'rename $ARGV[0], $ARGV[1] or exit 1' "$@"; }; `
		r := w.prints(rename+"r d e && r e g && cat g/link g/shut/f && stat -c %a g/shut && ls -A", "old\nf\n500\na.txt\ng\nholds\n")
		w.changed(r, w.ws, "-d", "g/!", "g/link", "g/old", "g/shut/", "g/shut/f")
		w.prints(rename+"! r holds moved && ! cat holds/key moved/key && ls -A", "a.txt\nd\nholds\n")
	})
}
