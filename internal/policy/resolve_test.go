package policy

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/fspath"
)

// tree makes a home. An entry is "dir/", "file", "file=content" or "link->target".
func tree(t testing.TB, entries ...string) string {
	t.Helper()
	home, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	plant(t, home, entries...)
	return home
}

func plant(t testing.TB, home string, entries ...string) {
	t.Helper()
	for _, entry := range entries {
		entry = strings.ReplaceAll(entry, "~", home)
		name, content, _ := strings.Cut(entry, "=")
		name, target, isLink := strings.Cut(name, "->")
		path := home + "/" + name
		err := os.MkdirAll(filepath.Dir(path), 0o755)
		if isLink {
			err = errors.Join(err, os.Symlink(target, path))
		} else if !strings.HasSuffix(name, "/") {
			err = errors.Join(err, os.WriteFile(path, []byte(content), 0o755))
		}
		if err != nil {
			t.Fatal(err)
		}
	}
}

func filesystem(t testing.TB, keys string) *Policy {
	return mustParse(t, "agent: a\nsandbox: {filesystem: {"+keys+"}}")
}

// summary writes the parts of Mounts that a sandbox acts on in one line.
func summary(m Mounts, home string) string {
	parts := []string{m.Workspace}
	var links []string
	for _, l := range m.Links {
		links = append(links, l.Path+"->"+l.Target)
	}
	for i, paths := range [][]string{m.Write, m.Read, m.Missing, m.hidden(), links} {
		if len(paths) > 0 {
			parts = append(parts, []string{"write", "read", "missing", "hide", "links"}[i]+":"+strings.Join(paths, ","))
		}
	}
	return strings.ReplaceAll(strings.Join(parts, " "), home, "~")
}

func TestResolve(t *testing.T) {
	home := tree(t, "w/sub/", "w/.env", "w/keys/id", "w2/", "ref/out/", "secret/", "file",
		"alias->w", "w/escape->../secret", "w/inner->sub", "w/loop->loop", ".ssh->w/keys", "w/dangling->~/secret/new")
	for _, c := range []struct {
		name, keys, requested, want string
		err                         error
	}{
		{name: "no paths"},
		{name: "no paths, a workspace", requested: "~/w", err: ErrWorkspaceOutside},
		{name: "the default", keys: "write: [~/w2, ~/w]", want: "~/w2 write:~/w2,~/w"},
		{name: "narrowed", keys: "write: [~/w2, ~/w, ~/w/sub], read: [~/w/keys]", requested: "~/w/sub/", want: "~/w/sub write:~/w,~/w2"},
		{name: "read stays read", keys: "write: [~/ref/out], read: [~/ref, ~/file, ~/gone]", requested: "~/ref", want: "~/ref write:~/ref/out read:~/file,~/ref"},
		{name: "a sibling with the same prefix", keys: "write: [~/w]", requested: "~/w2", err: ErrWorkspaceOutside},
		{name: "dot dot", keys: "write: [~/w]", requested: "~/w/../secret", err: ErrWorkspaceOutside},
		{name: "dot dot after a link", keys: "write: [~/w]", requested: "~/w/escape/..", err: ErrWorkspaceOutside},
		{name: "dot dot after nothing", keys: "write: [~/w]", requested: "~/w/gone/../escape", err: ErrWorkspaceOutside},
		{name: "a link out", keys: "write: [~/w]", requested: "~/w/escape", err: ErrWorkspaceOutside},
		{name: "a loop", keys: "write: [~/w]", requested: "~/w/loop", err: ErrWorkspaceOutside},
		{name: "a NUL", keys: "write: [~/w]", requested: "~/w/\x00", err: ErrWorkspaceOutside},
		{name: "relative", keys: "any_workspace: true", requested: "w", err: ErrWorkspaceOutside},
		{name: "missing outside looks like outside", keys: "write: [~/w]", requested: "~/gone", err: ErrWorkspaceOutside},
		{name: "missing", keys: "write: [~/w]", requested: "~/w/gone", err: ErrWorkspaceMissing},
		{name: "missing and listed in read", keys: "read: [~/gone]", requested: "~/gone", err: ErrWorkspaceMissing},
		{name: "a file", keys: "write: [~/w]", requested: "~/w/.env", err: ErrWorkspaceMissing},
		{name: "a file in write", keys: "write: [~/file]", err: ErrBadPath},
		{name: "below a file", keys: "write: [~/file/x]", err: ErrBadPath},
		{name: "the operator's link", keys: "write: [~/alias]", want: "~/w write:~/w links:~/alias->~/w"},
		{name: "a planted link in write", keys: "write: [~/w, ~/w/escape]", err: ErrBadPath},
		{name: "a planted link in read", keys: "write: [~/alias], read: [~/w/escape]", err: ErrBadPath},
		{name: "a planted link to nothing yet", keys: "write: [~/w, ~/w/dangling]", err: ErrBadPath},
		{name: "a planted link does not make read writable", keys: "write: [~/w, ~/w/escape], read: [~/secret]", err: ErrBadPath},
		{name: "a link that stays inside", keys: "write: [~/w/inner, ~/w]", want: "~/w/sub write:~/w"},
		{name: "deny", keys: "write: [~/w], deny: [.env, ~/.ssh, ~/w/gone, ~/secret]", want: "~/w write:~/w hide:~/w/.env,~/w/keys"},
		{name: "deny beats write and read", keys: "write: [~/w, ~/ref/out], read: [~/ref], deny: [~/ref]", want: "~/w write:~/w"},
		{name: "a denied workspace", keys: "any_workspace: true, deny: [~/.ssh]", requested: "~/w/keys", err: ErrWorkspaceOutside},
		{name: "any workspace", keys: "any_workspace: true", requested: "~/alias/sub", want: "~/w/sub write:~/w/sub links:~/alias->~/w"},
		{name: "any workspace, none named", keys: "any_workspace: true"},
		{name: "any workspace that exists", keys: "any_workspace: true", requested: "~/gone", err: ErrWorkspaceMissing},
		{name: "any workspace but the root", keys: "any_workspace: true", requested: "/", err: ErrWorkspaceOutside},
	} {
		m, err := filesystem(t, c.keys).Resolve(home, c.requested)
		if got := summary(m, home); got != c.want || !errors.Is(err, c.err) {
			t.Errorf("%s:\n got %q, %v\nwant %q, %v", c.name, got, err, c.want, c.err)
		}
	}
}

func TestResolveBeforeThePathsExist(t *testing.T) {
	home := tree(t, "Downloads/", "Documents/")
	m, err := mustParse(t, fixture(t, "cleanup-bot.json")).Resolve(home, "")
	equal(t, "error", err, nil)
	equal(t, "mounts", summary(m, home), "~/Downloads/archive write:~/Downloads/archive read:~/Downloads missing:~/Downloads/archive")
	rule, _ := m.Denied(home + "/.ssh/id")
	equal(t, "rule", rule, home+"/.ssh")
	equal(t, "writable", []bool{m.Writable(home + "/Downloads/archive/a"), m.Writable(home + "/Downloads/a")}, []bool{true, false})
}

func git(t *testing.T, dir string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "git", append([]string{"-c", "user.name=t", "-c", "user.email=t@example.invalid", "-c", "protocol.file.allow=always"}, args...)...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "GIT_CONFIG_GLOBAL=/dev/null")
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("git %v: %v\n%s", args, err, out)
	}
}

func TestGitDirectories(t *testing.T) {
	home := tree(t, "main/", "lib/")
	for _, repository := range []string{"/main", "/lib"} {
		git(t, home+repository, "init")
		git(t, home+repository, "commit", "--allow-empty", "-m", "first")
	}
	git(t, home+"/main", "worktree", "add", "../linked")
	git(t, home+"/main", "submodule", "add", "../lib", "mod")
	plant(t, home, "linked/sub/",
		"thief/.git=gitdir: ~/main/.git/worktrees/linked", "direct/.git=gitdir: ~/main/.git", "modthief/.git=gitdir: ~/main/.git/modules/mod",
		"forger/.git=gitdir: own", "forger/own/gitdir=~/forger/.git", "forger/own/commondir=~/main/.git",
		"main/.git/worktrees/.git=gitdir: own", "main/.git/worktrees/own/gitdir=../.git", "main/.git/worktrees/own/commondir=../..")
	for _, c := range [][3]string{
		{"worktrees: true, write: [~/linked]", "", "~/linked write:~/linked,~/main/.git"},
		{"worktrees: true, write: [~/linked]", "~/linked/sub", "~/linked/sub write:~/linked,~/main/.git"},
		{"worktrees: true, read: [~/linked]", "~/linked", "~/linked read:~/linked,~/main/.git"},
		{"worktrees: true, write: [~/main/mod]", "", "~/main/mod write:~/main/mod,~/main/.git/modules/mod"},
		{"write: [~/linked]", "", "~/linked write:~/linked"},
		{"worktrees: true, write: [~/linked], deny: [~/main]", "", "~/linked write:~/linked"},
		{"worktrees: true, write: [~/thief]", "", "~/thief write:~/thief"},
		{"worktrees: true, write: [~/direct]", "", "~/direct write:~/direct"},
		{"worktrees: true, write: [~/modthief]", "", "~/modthief write:~/modthief"},
		{"worktrees: true, write: [~/forger]", "", "~/forger write:~/forger"},
		{"worktrees: true, write: [~/main/.git/worktrees]", "", "~/main/.git/worktrees write:~/main/.git/worktrees"},
	} {
		m, err := filesystem(t, c[0]).Resolve(home, c[1])
		equal(t, c[0], []any{summary(m, home), err}, []any{c[2], nil})
	}
}

func TestToolchains(t *testing.T) {
	home := tree(t, ".pyenv/shims/python", ".pyenv/versions/3/bin/python", ".rbenv/shims/",
		".cargo/bin/rustup", ".cargo/credentials.toml", ".rustup/toolchains/",
		"sdk/go/bin/go", "sdk/go/pkg/tool/", "conda/conda-meta/", "conda/.condarc", "conda/envs/e/conda-meta/", "conda/envs/e/bin/",
		"project/bin/tool", "project/lib/", "project/.env", ".local/share/keyrings/", "private/diary",
		".local/bin/lint->~/pipx/lint/bin/lint", ".local/bin/diary->~/private/diary", "pipx/lint/bin/lint", "pipx/lint/pyvenv.cfg",
		"w/bin->~/private")
	path := strings.ReplaceAll("~/.pyenv/shims:~/.cargo/bin:~/sdk/go/bin:~/conda/envs/e/bin:~/project/bin:~/.local/bin:~/w/bin", "~", home)
	t.Setenv("PATH", path+":.:"+home+":"+home+"/gone:/usr/bin")
	for _, name := range []string{"RUSTUP_HOME", "GOROOT", "JAVA_HOME", "CONDA_PREFIX"} {
		t.Setenv(name, "")
	}
	for _, m := range managers {
		t.Setenv(m.variable, "")
	}
	m, err := filesystem(t, "toolchains: true, write: [~/w]").Resolve(home, "")
	equal(t, "error", err, nil)
	// What the host's own /usr/bin leads to is not this test's business.
	m.Read = slices.DeleteFunc(m.Read, func(path string) bool { return !fspath.Within(path, home) })
	equal(t, "mounts", summary(m, home),
		"~/w write:~/w read:~/.cargo/bin,~/.local/bin,~/.pyenv,~/.rustup,~/conda,~/pipx/lint,~/project/bin,~/project/lib,~/sdk/go hide:~/conda/.condarc")
	equal(t, "variables", m.Env, []string{"PATH=" + path + ":/usr/bin:/usr/local/bin:/bin", "PYENV_ROOT=" + home + "/.pyenv", "RUSTUP_HOME=" + home + "/.rustup"})

	equal(t, "move", os.Rename(home+"/sdk", home+"/private/sdk"), nil)
	plant(t, home, "sdk->private/sdk")
	m, err = filesystem(t, "toolchains: true, write: [~/w]").Resolve(home, "")
	equal(t, "a toolchain that became a link", []any{slices.Contains(m.Read, home+"/sdk/go"), holder(m.Read, home+"/private/sdk/go"), err}, []any{false, -1, nil})
}

func TestWarnings(t *testing.T) {
	home := tree(t, "w/.env", "w/untracked", "w/token=x", ".ssh/id")
	git(t, home+"/w", "init")
	git(t, home+"/w", "add", ".env")
	const ok = "sandbox: {filesystem: {write: [~/w], deny: [untracked]}"
	equal(t, "a sound policy", mustParse(t, "agent: a\n"+ok+"}").Warnings(home), nil)
	for source, want := range map[string]string{
		"sandbox: {filesystem: {write: [~/w], deny: [.env]}}":                                "git tracks the denied file",
		"sandbox: {filesystem: {write: [~/w], read: [~/gone]}}":                              "does not exist",
		"sandbox: {filesystem: {write: [~/w], read: [~/.ssh/id], deny: [~/.ssh]}}":           "has no effect",
		"sandbox: {filesystem: {read: ['~']}}":                                               "usually holds credentials",
		"sandbox: {filesystem: {write: [~/w], disposable: [/no-such-build]}}":                `"./no-such-build"`,
		"sandbox: {filesystem: {write: [~/w], disposable: ['*']}}":                           "matches every file",
		ok + "}\nworkspace: ~/.ssh":                                                          "will be refused",
		ok + "}\napprovals: {high: two, critical: one}":                                      "less of a higher tier",
		ok + ", network: {allow: [{host: a.test, credential: {file: ~/w/token}}]}}":          "jobs can read",
		ok + ", network: {allow: [{host: a.test, credential: {env: AIRLOCK_TEST_UNSET_}}]}}": "not set",
	} {
		if got := mustParse(t, "agent: a\n"+source).Warnings(home); len(got) != 1 || !strings.Contains(got[0], want) {
			t.Errorf("%s:\n got %q\nwant one with %s", source, got, want)
		}
	}
}

func BenchmarkResolveLocal(b *testing.B) {
	home, err := os.UserHomeDir()
	if err != nil {
		b.Fatal(err)
	}
	p, workspace := Local("a"), tree(b, ".git/")
	for b.Loop() {
		if _, err := p.Resolve(home, workspace); err != nil {
			b.Fatal(err)
		}
	}
}

func TestARequestCannotLiftARelativeDeny(t *testing.T) {
	home := tree(t, "w/sub/deep/", "w/.env", "w/sub/.env", "w/keys/k/", "ref/.env", "file")
	for _, c := range []struct{ keys, requested, want string }{
		{"write: [~/w]", "~/w/sub", "~/w/.env,~/w/keys,~/w/sub/.env"},
		{"write: [~/w], read: [~/ref, ~/file]", "~/ref", "~/ref/.env,~/w/.env,~/w/keys"},
		{"read: [~/w], any_workspace: true", "~/w/sub/deep", "~/w/.env,~/w/keys,~/w/sub/.env"},
	} {
		m, err := filesystem(t, c.keys+", deny: [.env, keys]").Resolve(home, c.requested)
		equal(t, c.keys, []any{strings.ReplaceAll(strings.Join(m.hidden(), ","), home, "~"), err}, []any{c.want, nil})
	}
	p := filesystem(t, "write: [~/w], deny: [.env]")
	p.Workspace = "~/w/sub"
	m, err := p.Resolve(home, "~/w/sub/deep")
	equal(t, "at the policy's workspace", []any{m.Writable(home + "/w/sub/.env"), err}, []any{false, nil})
	for _, keys := range []string{"write: [~/w]", "any_workspace: true"} {
		if _, err := filesystem(t, keys+", deny: [keys]").Resolve(home, "~/w/keys/k"); !errors.Is(err, ErrWorkspaceOutside) {
			t.Errorf("%s: a workspace within a denied path: %v", keys, err)
		}
	}
}

func TestProtectedOnTheHost(t *testing.T) {
	dir := tree(t, "real/w/db/", "real/w/secrets/", "real/w/v1/", "real/w/current->v1", "home->real", "x/link->../real/w")
	for _, c := range []struct{ keys, requested, protected, open string }{
		{"write: [@/x/link], protected: [@/x/link/db]", "", "db/a", "dbx"},
		{`write: [@/real/w], protected: ["@/x/link/db/*.sql"]`, "", "db/a.sql", "db/a.txt"},
		{`write: [@/x/link], protected: ["@/x/*/db"]`, "", "db/a", "a"},
		{"write: [@/real/w], protected: [~/w/db]", "", "db", "a"},
		{"write: [~/w], protected: [current/data]", "", "v1/data/a", "v1/a"},
		{"write: [~/w], protected: [~/w/current/data]", "", "current", "a"},
		{"any_workspace: true, protected: [secrets]", "~/w/secrets", "secrets/a", "a"},
		{`any_workspace: true, protected: ["db/*.sql"]`, "~/w/db", "db/a.sql", "db/a.txt"},
	} {
		m, err := filesystem(t, strings.ReplaceAll(c.keys, "@", dir)).Resolve(dir+"/home", c.requested)
		equal(t, c.keys, []any{m.Protected(dir + "/real/w/" + c.protected), m.Protected(dir + "/real/w/" + c.open), err}, []any{true, false, nil})
	}
}

func TestHomeReadOnly(t *testing.T) {
	dir := tree(t, "real/w/", "home->real")
	for keys, want := range map[string]bool{`read: ["~"], write: [~/w]`: true, "read: [~/w]": false, `write: ["~"]`: true} {
		m, err := filesystem(t, keys).Resolve(dir+"/home", "")
		equal(t, keys, []any{m.HomeReadOnly, err}, []any{want, nil})
	}
}
