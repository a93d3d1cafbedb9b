package policy

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/fspath"
)

// A toolPath is something that a tool keeps in the user's home.
type toolPath struct {
	// name is its usual place, below the home.
	name string
	// variable moves it, to the path that it holds with below appended.
	variable, below string
}

// hostCaches hold the packages, interpreters and browsers that tools have fetched, and no settings.
var hostCaches = []toolPath{
	{"go/pkg/mod", "GOMODCACHE", ""}, {"go/pkg/mod", "GOPATH", "pkg/mod"},
	{".npm/_cacache", "npm_config_cache", "_cacache"}, {".local/share/pnpm/store", "PNPM_HOME", "store"}, {".cache/pnpm", "", ""},
	{".cache/yarn", "YARN_CACHE_FOLDER", ""}, {".yarn/berry/cache", "", ""}, {".bun/install/cache", "BUN_INSTALL", "install/cache"},
	{".cache/node/corepack", "COREPACK_HOME", ""}, {".cache/node-gyp", "", ""},
	{".cache/pip", "PIP_CACHE_DIR", ""}, {".cache/uv", "UV_CACHE_DIR", ""}, {".cache/pypoetry", "POETRY_CACHE_DIR", ""},
	{".local/share/uv/python", "", ""}, {".local/share/virtualenvs", "", ""}, {".cache/pre-commit", "PRE_COMMIT_HOME", ""},
	{".cargo/registry", "CARGO_HOME", "registry"}, {".cargo/git", "CARGO_HOME", "git"},
	{".m2/repository", "", ""}, {".m2/wrapper", "", ""},
	{".gradle/caches/modules-2", "GRADLE_USER_HOME", "caches/modules-2"}, {".gradle/wrapper", "GRADLE_USER_HOME", "wrapper"},
	{".gradle/jdks", "GRADLE_USER_HOME", "jdks"}, {".gem/ruby", "", ""}, {".local/share/gem/ruby", "", ""}, {".nuget/packages", "NUGET_PACKAGES", ""},
	{".cache/ms-playwright", "PLAYWRIGHT_BROWSERS_PATH", ""}, {".cache/puppeteer", "PUPPETEER_CACHE_DIR", ""},
	{".cache/Cypress", "CYPRESS_CACHE_FOLDER", ""}, {".cache/selenium", "", ""},
}

// hostSettings may hold credentials, so a job gets only a copy without them.
var hostSettings = []toolPath{
	{NpmSettings, "npm_config_userconfig", ""}, {NpmSettings, "NPM_CONFIG_USERCONFIG", ""},
	{".config/pnpm/rc", "", ""}, {".yarnrc", "", ""}, {".yarnrc.yml", "", ""}, {".bunfig.toml", "", ""},
	{".config/pip/pip.conf", "PIP_CONFIG_FILE", ""}, {".pip/pip.conf", "", ""}, {".config/uv/uv.toml", "UV_CONFIG_FILE", ""},
	{".config/pypoetry/config.toml", "", ""}, {".condarc", "CONDARC", ""}, {".config/ruff/ruff.toml", "", ""},
	{".config/go/env", "GOENV", ""}, {".cargo/config.toml", "CARGO_HOME", "config.toml"}, {".cargo/config", "CARGO_HOME", "config"},
	{".m2/settings.xml", "", ""}, {".m2/toolchains.xml", "", ""}, {".gradle/gradle.properties", "GRADLE_USER_HOME", "gradle.properties"},
	{".gemrc", "", ""}, {".tool-versions", "", ""}, {".python-version", "", ""}, {".node-version", "", ""},
}

// NpmSettings is the one file of settings that the presets deny, for the token that it usually has.
const NpmSettings = ".npmrc"

// moved returns the path to which the worker's environment has moved it, or "" if it is in its usual place.
func (t toolPath) moved() string {
	if moved, _, _ := strings.Cut(os.Getenv(t.variable), ":"); filepath.IsAbs(moved) {
		return filepath.Join(moved, t.below)
	}
	for dir, variable := range map[string]string{".cache/": "XDG_CACHE_HOME", ".config/": "XDG_CONFIG_HOME"} {
		if rest, ok := strings.CutPrefix(t.name, dir); ok && filepath.IsAbs(os.Getenv(variable)) {
			return filepath.Join(os.Getenv(variable), rest)
		}
	}
	return ""
}

// findToolPaths returns the real paths, by name, of those that exist and are wanted. One that is moved comes first.
func (r *resolver) findToolPaths(list []toolPath, wanted func(name string, p place) bool) map[string]string {
	found := map[string]string{}
	try := func(name, path string) {
		if path == "" || found[name] != "" {
			return
		}
		p, err := r.walk(path)
		if _, planted := r.plantable(p); err == nil && p.exists && !planted && wanted(name, p) {
			found[name] = p.real
		}
	}
	for _, t := range list {
		try(t.name, t.moved())
	}
	for _, t := range list {
		try(t.name, filepath.Join(r.home, t.name))
	}
	return found
}

// addCachesAndSettings looks anew for each job, since the user's first install makes a cache. It must come before the home is shut.
func (r *resolver) addCachesAndSettings() {
	r.Caches = r.findToolPaths(hostCaches, func(_ string, p place) bool {
		overlaps := func(denied string) bool { return fspath.Within(denied, p.real) || fspath.Within(p.real, denied) }
		return p.dir && !fspath.Within(r.home, p.real) && !slices.ContainsFunc(r.Deny, overlaps)
	})
	r.Settings = r.findToolPaths(hostSettings, func(name string, p place) bool {
		rule, denied := r.Denied(p.real)
		return !p.dir && (!denied || name == NpmSettings && rule == p.real)
	})
}
