package policy

import (
	"bytes"
	"embed"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/template"
)

//go:embed presets/*.yaml
var presetFiles embed.FS

// PresetNames lists what Preset knows.
func PresetNames() []string { return []string{"coding", "read-only"} }

// credentialPaths are where common tools keep secrets.
var credentialPaths = []string{
	"~/.ssh", "~/.gnupg", "~/.aws", "~/.azure", "~/.kube", "~/.docker",
	"~/.config/gcloud", "~/.config/gh", "~/.config/git/credentials", "~/.git-credentials",
	"~/.netrc", "~/.pypirc", "~/.pgpass", "~/.vault-token", "~/.npmrc",
	"~/.cargo/credentials", "~/.cargo/credentials.toml", "~/.terraform.d/credentials.tfrc.json",
	"~/.password-store", "~/.local/share/keyrings", "~/.claude/.credentials.json", "~/.codex/auth.json",
}

// buildOutput is what a build or an install makes again. Names that people also
// give to source directories count only where build tools put them.
var buildOutput = []string{
	"./build", "./dist", "./target", "./out", "./coverage", "./{packages,apps}/*/{build,dist}",
	"node_modules", ".next", ".nuxt", ".svelte-kit", ".turbo", ".parcel-cache", ".eslintcache", ".nyc_output", "*.tsbuildinfo",
	"__pycache__", "*.pyc", "*.egg-info", ".venv", "./venv", ".tox", ".nox", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".coverage", "htmlcov",
	".cache", ".gradle", "CMakeFiles", "*.o", "*.class", "a.out", ".DS_Store",
}

// Preset returns a commented YAML policy for the agent. The workspace starts
// with / or ~. Without one, a coding agent may name any, and a read-only agent
// reads nothing until the file lists it.
func Preset(name, agent, workspace string) ([]byte, error) {
	return preset(name, agent, workspace, Filesystem{})
}

// Coding is the coding preset for any workspace, with the Protected and Read of more.
func Coding(agent string, more Filesystem) ([]byte, error) { return preset("coding", agent, "", more) }

func preset(name, agent, workspace string, more Filesystem) ([]byte, error) {
	names := PresetNames()
	if !slices.Contains(names, name) {
		return nil, fmt.Errorf("unknown preset %s; did you mean %q? The presets are %s", quote(name), nearest(name, names), strings.Join(names, ", "))
	}
	source := template.Must(template.New(name+".yaml").Funcs(template.FuncMap{"quote": strconv.Quote}).ParseFS(presetFiles, "presets/"+name+".yaml"))
	var out bytes.Buffer
	err := source.Execute(&out, map[string]any{"Agent": agent, "Workspace": workspace, "Credentials": credentialPaths, "Disposable": buildOutput, "More": more})
	if err != nil {
		return nil, fmt.Errorf("fill in preset %s: %w", name, err)
	}
	if _, fault := parse("", out.Bytes()); fault != nil {
		return nil, fmt.Errorf("preset %s: %s", name, fault.Message)
	}
	return out.Bytes(), nil
}

// Local is the built-in policy of the home's owner: the workspace that a request
// names is writable, the host's toolchains are readable, and there is no network.
func Local(agent string) *Policy {
	p := None(agent)
	p.Sandbox.Filesystem = Filesystem{
		Deny: slices.Clone(credentialPaths), Disposable: slices.Clone(buildOutput),
		AnyWorkspace: true, Toolchains: true, Worktrees: true,
	}
	p.disposable = compileGlobs(buildOutput)
	return p
}

// None is the policy of an agent that has none: a scratch directory, no network.
func None(agent string) *Policy {
	p := defaults()
	p.Agent = agent
	p.protected, p.disposable = compileGlobs(nil), compileGlobs(nil)
	return &p
}
