package install

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/airlock/airlock/integration/internal/hook"
	"github.com/airlock/airlock/internal/wirejson"
)

// codexPatience bounds a question to Codex's own program.
const codexPatience = time.Minute

// sandboxLine lets commands write in a project that Codex has not been told to trust. The gate decides on what they wrote.
const sandboxLine = `sandbox_mode = "workspace-write" # ` + writtenBy + "\n"

var (
	chosenSandbox = regexp.MustCompile(`(?m)^\s*["']?(sandbox_mode|default_permissions)["']?\s*=`)
	tableStart    = regexp.MustCompile(`(?m)^\[`)
)

func (g Guard) codexConfig() string       { return filepath.Join(g.Dir, "config.toml") }
func (g Guard) codexEnvironments() string { return filepath.Join(g.Dir, "environments.toml") }

func (g Guard) codexFiles(ctx context.Context) []file {
	argv := g.Argv(hook.PartEnvironment)
	// Codex starts MCP servers only in its local environment. Where that must stay, the hook keeps commands out of it.
	environments := fmt.Sprintf("# %s.\ndefault = %q\ninclude_local = %t\n\n[[environments]]\nid = %[2]q\nprogram = %[4]s\nargs = %[5]s\n",
		writtenBy, hook.Environment, g.hasLocalServers(ctx), wirejson.Must(argv[0]), wirejson.Must(argv[1:]))
	return []file{
		wholeFile(g.codexEnvironments(), "Airlock as the environment for commands and patches", environments),
		g.hooksFile(),
		{path: g.codexConfig(), what: `sandbox_mode = "workspace-write"`, apply: addSandboxMode, strip: stripConfig},
	}
}

func addSandboxMode(old []byte) ([]byte, error) {
	config, err := decode(old)
	if err != nil || chosenSandbox.MatchString(tables(config)[0]) {
		return old, err
	}
	return encode(sandboxLine+config, old), nil
}

// tables cuts TOML before each header. The first piece has the keys outside any table.
func tables(toml string) (pieces []string) {
	from := 0
	for _, at := range tableStart.FindAllStringIndex(toml, -1) {
		pieces, from = append(pieces, toml[from:at[0]]), at[0]
	}
	return append(pieces, toml[from:])
}

func stripConfig(old []byte) ([]byte, error) {
	config, err := decode(old)
	pieces := slices.DeleteFunc(tables(strings.Replace(config, sandboxLine, "", 1)), func(table string) bool {
		return strings.HasPrefix(table, "[hooks.state.") && strings.Contains(table, writtenBy)
	})
	return encode(endLine(strings.Join(pieces, "")), old), err
}

func endLine(s string) string {
	if s == "" || strings.HasSuffix(s, "\n") {
		return s
	}
	return s + "\n"
}

func (g Guard) codex(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "codex", args...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = "/", slices.Concat(os.Environ(), g.env, []string{"CODEX_HOME=" + g.Dir}), time.Second
	return cmd
}

var (
	localServer = regexp.MustCompile(`(?m)^\s*command\s*=`)
	pluginTable = regexp.MustCompile(`(?m)^\[plugins\.`)
)

// hasLocalServers reports whether Codex starts an MCP server as a program.
func (g Guard) hasLocalServers(ctx context.Context) bool {
	content, _ := read(g.codexConfig())
	config, _ := decode(content) // the file's own step reports either error
	if slices.ContainsFunc(tables(config), func(t string) bool { return strings.HasPrefix(t, "[mcp_servers.") && localServer.MatchString(t) }) {
		return true
	}
	if !strings.Contains(config, "mcp_servers") && !pluginTable.MatchString(config) {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, codexPatience)
	defer cancel()
	listed, _ := g.codex(ctx, "mcp", "list", "--json").Output() // without Codex, the file is all there is to go by
	return bytes.Contains(listed, []byte(`"stdio"`))
}

// listedHook is Codex's view of Airlock's hook.
type listedHook struct {
	Key, Command string
	Enabled      bool
	Hash         string `json:"currentHash"`
	Trust        string `json:"trustStatus"`
}

func (l listedHook) runs() bool { return l.Enabled && l.Trust == "trusted" }

// askCodex returns exec.ErrNotFound if Codex is not installed.
func (g Guard) askCodex(ctx context.Context) (listedHook, error) {
	ctx, cancel := context.WithTimeout(ctx, codexPatience)
	defer cancel()
	var stderr strings.Builder
	cmd := g.codex(ctx, "app-server")
	cmd.Stderr = &stderr
	in, errIn := cmd.StdinPipe()
	out, errOut := cmd.StdoutPipe()
	if err := cmp.Or(errIn, errOut, cmd.Start()); err != nil {
		return listedHook{}, err
	}
	_, err := fmt.Fprintln(in,
		`{"id":1,"method":"initialize","params":{"clientInfo":{"name":"airlock","version":"1"}}}`+"\n"+`{"id":2,"method":"hooks/list","params":{"cwds":["/"]}}`)
	var reply struct {
		ID     int
		Result struct {
			Data []struct{ Hooks []listedHook }
		}
	}
	for replies := json.NewDecoder(out); err == nil && reply.ID != 2; {
		err = replies.Decode(&reply)
	}
	_, _ = in.Close(), cmd.Wait() // the reply is all that matters
	if err != nil {
		return listedHook{}, fmt.Errorf("codex does not list its hooks (%w): %.600s", err, strings.TrimSpace(stderr.String()))
	}
	for _, data := range reply.Result.Data {
		if i := slices.IndexFunc(data.Hooks, func(l listedHook) bool { return l.Command == g.Command() }); i >= 0 {
			return data.Hooks[i], nil
		}
	}
	return listedHook{}, fmt.Errorf("codex does not load the hook; see whether %s turns hooks off", g.codexConfig())
}

// trustHook does what Codex's own /hooks would. Codex skips an untrusted hook without a word.
func (g Guard) trustHook(ctx context.Context, take func(step) error) error {
	listed, err := g.askCodex(ctx)
	if errors.Is(err, exec.ErrNotFound) || err == nil && listed.runs() {
		return nil // the self-test says that Codex is missing
	}
	if err != nil {
		return err
	}
	s := step{file: file{path: g.codexConfig(), what: "trust in that hook"}}
	if s.old, err = read(s.path); err != nil {
		return err
	}
	config, _ := decode(s.old) // Install's plan has checked it
	header := fmt.Sprintf("[hooks.state.%s]", wirejson.Must(listed.Key))
	others := slices.DeleteFunc(tables(config), func(table string) bool { return strings.HasPrefix(table, header) })
	trust := fmt.Sprintf("%s\ntrusted_hash = %s # %s\n", header, wirejson.Must(listed.Hash), writtenBy)
	s.want = encode(endLine(strings.Join(others, ""))+trust, s.old)
	if err := take(s); err != nil {
		return err
	}
	if listed, err = g.askCodex(ctx); err == nil && !listed.runs() {
		err = errors.New("codex does not trust the hook")
	}
	return err
}
