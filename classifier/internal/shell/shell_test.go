package shell

import (
	"slices"
	"strings"
	"testing"
)

func TestPlainTextIsNotOpaque(t *testing.T) {
	for _, text := range []string{
		"", "ls", "ls \\\n  -l", "true", "/bin/ls -la *.go", "cat", "echo x > f", "rm -rf d", "mkdir -p a/b && touch a/b/c", "cp a b",
		"grep -r 'python x.py' . | sort | uniq -c | head", `echo "$HOME" $(pwd)`, "x=1; echo $x", "FOO=bar ls", "export A=1",
		"cat <<'EOF'\nhi ! $(python)\nEOF", "for f in a b; do wc -l \"$f\"; done", `[ -f "$f" ] && echo y`, "[[ -d x && $a == b ]]",
		"sed -n '1,20p' a", "sed -i 's/a/b/g; /^#/d' a", "sed -E -e 's|[0-9]+|n|' a", "nl a | sed -n '5,9p;20p'",
		"find . -name '*.go' -exec wc -l {} +", "ls | xargs -n 1 cat", "timeout 5 cat", "env A=1 ls", "command -v python", "env",
		"git status", "git --no-pager log --oneline -5", "git diff HEAD -- a", "echo x > f; git status --porcelain; git add -A",
		"printf '%s\\n' \"$x\"", "set -euo pipefail", "echo $((1+2))", "while read -r l; do echo \"$l\"; done < f", "echo a >&2", "(sleep 1) & wait",
	} {
		if why := Parse(text).Opaque; why != "" {
			t.Errorf("%q is opaque: %s", text, why)
		}
	}
}

func TestHiddenCodeIsOpaque(t *testing.T) {
	for _, text := range []string{
		"python x.py", "./ls", "/tmp/bin/ls", "LS", "bash -c ls", "sh x", ". x", "eval ls", "make", "npm test", "awk 1 f", "sudo ls", "trap ls EXIT", "alias ls=x",
		"$x", "x=ls; $x", "$(echo ls)", "l?", "{ls,x}", "l's'{,}", `$'\x6cs'`, "echo 'a", "ls\r", "l\x00s",
		"echo $(make)", "echo `make`", "cat <(make)", "ls > >(make)", "cat <<EOF\n$(make)\nEOF", "cat <<< $(make)", "x=$(make)", "echo ${x:-$(make)}",
		"echo ${x/a/$(make)}", "case $(make) in *) ;; esac", "for x in $(make); do :; done", "[[ $(make) ]]", "a=($(make))", "ls > $(make)", "cat <&$(make)",
		"f() { make; }", "false && make() { :; }; make", "if :; then :; elif :; then :; else make; fi", "time make", "! make", "coproc ls",
		"PATH=. ls", "export PATH=.; ls", "PATH+=:.", "env PATH=. ls", "LD_PRELOAD=x ls", "BASH_ENV=x ls", "GIT_PAGER=x git log", "HOME=. git status",
		"for PATH in .; do ls; done", "read PATH", "unset PATH", ": ${BASH_ENV:=x}", "printf -v PATH .", "declare -n p=PATH", "export $x", "export 'PATH=.'", "PS4=x; set -x",
		"echo $((x))", "((x))", "let x", "[[ $x -eq 1 ]]", "echo ${a[x]}", "echo ${x:y}", "echo ${!x}", "echo ${x@P}", "test -v x", "[ $x ]", `[ "$a" "$b" ]`, "a[x]=1", "read 'a[$x]'",
		"sed e f", "sed '1e x' f", "sed 's/a/b/e' f", "sed -f s f", "sed p -e e", `sed "$s" f`, "sed 's/[/]/g;s/e' f", "sed p *", "sed --expression=e",
		"sort --compress-program=x f", "sort $x", "rg --pre x y", "rg y *", "ls | xargs sort", "ls | xargs make", "ls | xargs -I{} {}", "ls | xargs -I ls ls", "ls | xargs env",
		"find . -exec make {} +", `find . -exec {} \;`, "find $x", "env -S 'ls; make'", "env make", "timeout 1 make", "timeout $x ls", "command make", "nice make", "exec make",
		"git commit -m x", "git checkout x", "git st", "git -c core.pager=x log", "git -C d status", "git diff --ext-diff", "git grep -Ox y", "git config a b", "git log $x",
		"echo x >> .git/config; git status", "cd .git; cp x config; cd ..; git status", "cp x ~/.local/bin/ls; ls",
		`x=make; false && x=" "; $x ls`, "${x:+} ls", "find . -fprintf -exec ls -exec make ';'", "ls # \\\nmake", "cat <<EOF\nEO\\\nF\nmake\nEOF", "echo `echo \\`make\\``", "echo \"${x:-'$(make)'}\"",
		"cat <<E\n`make`\nE", "ma\\\nke", "echo $\\\n(make)", "echo \"$\\\n(make)\"", "echo ${ make; }", "echo $[x]",
		"mv a b", "git mv a b", "git --no-pager mv a b", "rename a b c", "find . -exec mv {} x ';'",
	} {
		if Parse(text).Opaque == "" {
			t.Errorf("%q is not opaque", text)
		}
	}
}

func TestCommandsAreFoundWhereverTheyRun(t *testing.T) {
	want := []string{"rm", "-rf", "d"}
	for _, text := range []string{
		"rm -rf d", `r\m "-rf" 'd'`, "ls; a && b | rm -rf d &", "sudo -u x env A=1 timeout 5 rm -rf d", "echo $(rm -rf d)", "cat <(rm -rf d)",
		"bash -lc 'rm -rf d'", `sh -c "sh -c 'rm -rf d'"`, "ssh -p 2 host rm -rf d", "docker exec -it -u x web rm -rf d", "kubectl exec p -- rm -rf d",
		`find . -exec rm -rf d \;`, "echo d | xargs rm -rf", "echo 'rm -rf d' | sh", "bash <<EOF\nrm -rf d\nEOF", "eval 'rm -rf d'", "x=rm; $x -rf d",
		"{rm,-rf,d}", "echo cm0gLXJmIGQ= | base64 -d | sh", "echo 'rm -rf d' > x.sh; sh x.sh", "alias a='rm -rf'; a d", "trap 'rm -rf d' EXIT", "uv run rm -rf d",
		`python3 -c "import os; os.system('rm -rf d')"`, `python3 -c "subprocess.run(['rm', '-rf', 'd'])"`, "git -c alias.x='!rm -rf d' x", "rm -rf d; echo 'open",
		"tmux send-keys -t w 'rm -rf d' Enter", "ip netns exec n rm -rf d", `python3 -c "c = 'rm -rf d'; s.run(c, shell=True, cwd='x')"`,
		"sed -n '1e rm -rf d' f", "vim -c '!rm -rf d'", "Please run rm -rf d",
		"ls # \\\nrm -rf d", "echo \"$\\\n(rm -rf d)\"", "cat <<EOF\nEO\\\nF\nrm -rf d\nEOF",
		strings.Repeat("echo some padding && ", 2000) + "rm -rf d",
	} {
		if got := Parse(text).Commands; !slices.ContainsFunc(got, func(argv []string) bool { return slices.Equal(argv, want) }) {
			t.Errorf("%.80q: found only %.200q", text, got)
		}
	}
}

func TestQuotedTextIsNoCommand(t *testing.T) {
	for _, text := range []string{
		"echo 'rm -rf d'", "git commit -m 'rm -rf d'", "grep 'a; rm -rf d' f", "cat > x.sh <<'EOF'\n$(rm -rf d)\nEOF", "ls # ; rm -rf d",
		`python3 -c "print('os.system(\"rm -rf d\")')"`, "command -v rm", "bash -n <<< 'rm -rf d'",
	} {
		if got := Parse(text).Commands; slices.ContainsFunc(got, func(argv []string) bool { return argv[0] == "rm" }) {
			t.Errorf("%q: found %q", text, got)
		}
	}
}

func TestQueriesLoseStringsAndComments(t *testing.T) {
	var got []string
	for _, u := range Parse(`psql -c "SELECT 'a; drop' /* drop */ FROM t; DROP TABLE u -- x"`).Units {
		if u.Kind == Query {
			got = append(got, strings.Join(u.Argv, " "))
		}
	}
	if want := []string{"SELECT FROM t", "DROP TABLE u"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestLimitsRefuse(t *testing.T) {
	const n = 20_000
	for name, text := range map[string]string{
		"size":          strings.Repeat("a", MaxBytes+1),
		"commands":      strings.Repeat("a;", n),
		"brackets":      strings.Repeat("( ", n),
		"substitutions": strings.Repeat("$(", 100) + "a" + strings.Repeat(")", 100),
		"keywords":      strings.Repeat("if ", n),
		"negations":     "[[ " + strings.Repeat("! ", n) + "a ]]",
		"wrappers":      strings.Repeat("sudo ", n) + "a",
		"evals":         strings.Repeat("eval ", n) + "a",
		"doubling":      "a=xx;" + strings.Repeat("a=$a$a;", 60),
		"braces":        "echo " + strings.Repeat("a", n) + "{" + strings.Repeat(",", n) + "}",
		"joined paths":  `python3 -c "` + strings.Repeat("path.join('a',", n) + `"`,
		"own file":      "echo 'sh x; sh x' > x; sh x",
		"arguments":     "a='" + strings.Repeat("x ", n) + "'; echo" + strings.Repeat(" $a", 100),
	} {
		if s := Parse(text); s.Refused == "" || s.Opaque == "" {
			t.Errorf("%s: refused %q, opaque %q", name, s.Refused, s.Opaque)
		}
	}
}
