// Package caller gives a request what a command would inherit from the process that starts it.
//
// The choice is made before anything is sent, so a variable that the job does not get never leaves the caller.
// A producer makes it again, for clients that send all they have.
package caller

import (
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/airlock/airlock/internal/secrets"
)

var (
	// harmless names variables that hold no secret. Apart from PATH, which the worker checks, they affect only programs that run in gVisor anyway.
	harmless = strings.Fields(`TZ LANG LANGUAGE LC_* TERM COLORTERM NO_COLOR FORCE_COLOR CLICOLOR CLICOLOR_FORCE COLUMNS LINES CI
		TIME_STYLE SOURCE_DATE_EPOCH GIT_AUTHOR_* GIT_COMMITTER_* GIT_MERGE_AUTOEDIT GIT_TERMINAL_PROMPT
		PATH VIRTUAL_ENV VIRTUAL_ENV_PROMPT CONDA_PREFIX CONDA_DEFAULT_ENV JAVA_HOME GOROOT
		PYENV_VERSION RBENV_VERSION NODENV_VERSION GOENV_VERSION ASDF_*_VERSION RUSTUP_TOOLCHAIN
		PYTHONPATH PYTHONHASHSEED PYTHONUNBUFFERED PYTHONDONTWRITEBYTECODE PYTHONWARNINGS PYTHONUTF8 PYTHONIOENCODING PYTHONOPTIMIZE
		PYTEST_ADDOPTS PIP_INDEX_URL PIP_EXTRA_INDEX_URL PIP_NO_INDEX PIP_REQUIRE_VIRTUALENV UV_INDEX_URL UV_DEFAULT_INDEX
		NODE_ENV NODE_OPTIONS NODE_PATH npm_config_registry NPM_CONFIG_REGISTRY
		GOFLAGS GOPROXY GOPRIVATE GONOPROXY GONOSUMDB GOSUMDB GOTOOLCHAIN GOWORK GOOS GOARCH GOEXPERIMENT GO111MODULE CGO_*
		CC CXX CFLAGS CXXFLAGS CPPFLAGS LDFLAGS MAKEFLAGS PKG_CONFIG_PATH CMAKE_PREFIX_PATH CMAKE_GENERATOR
		CLASSPATH MAVEN_OPTS GRADLE_OPTS RUSTFLAGS RUST_BACKTRACE RUST_LOG`)
	// helpers are variables that name a program to start. Coding agents set them to one that does nothing, so that git never waits.
	helpers = strings.Fields("EDITOR VISUAL PAGER GIT_EDITOR GIT_SEQUENCE_EDITOR GIT_PAGER")
	// sandboxed are variables about the caller's own process or its access to Airlock. No glob passes them to a job.
	sandboxed = strings.Fields(`AIRLOCK_* HOME USER LOGNAME SHELL PWD OLDPWD SHLVL _ TMPDIR TMP TEMP XDG_* SSH_AUTH_SOCK`)
)

func matches(globs []string, name string) bool {
	return slices.ContainsFunc(globs, func(glob string) bool {
		matched, _ := path.Match(glob, name) // a bad glob matches nothing
		return matched
	})
}

// Harmless reports whether a variable travels without being listed in the policy.
func Harmless(name, value string) bool {
	switch {
	case slices.Contains(helpers, name):
		return value == "true" || value == ":" || value == "cat"
	case !matches(harmless, name), secrets.SecretName(name): // people name a secret LC_* to get it through ssh
		return false
	case strings.Contains(value, "://") && (strings.Contains(value, "@") || len(secrets.Variables(map[string]string{name: value})) > 0):
		return false
	}
	return secrets.Redact(value) == value
}

// Travels reports whether a job gets a variable of its caller's: one that is harmless, or that matches a glob of listed.
func Travels(name, value string, listed []string) bool {
	return Harmless(name, value) || matches(listed, name) && !matches(sandboxed, name)
}

// Choose returns those of an environment's NAME=value pairs that travel.
func Choose(environ, listed []string) map[string]string {
	chosen := map[string]string{}
	for _, pair := range environ {
		name, value, _ := strings.Cut(pair, "=")
		// Exported functions have a % in their names, and no request can hold them.
		sendable := utf8.ValidString(value) && name != "" && !strings.ContainsFunc(name, func(c rune) bool {
			return c != '_' && (c < 'A' || c > 'Z') && (c < 'a' || c > 'z') && (c < '0' || c > '9')
		}) && (name[0] < '0' || name[0] > '9')
		if sendable && Travels(name, value, listed) {
			chosen[name] = value
		}
	}
	return chosen
}
