package session

import (
	"maps"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/shell"
)

// Remember keeps the exports that a command changed, given the environment
// that it started with and the one that it left. Both hold NAME=value.
func (st *State) Remember(given, left []string) {
	before, after := variables(given), variables(left)
	for name := range before {
		if _, kept := after[name]; !kept && !shellsOwn(name) {
			delete(st.Env, name)
			st.Unset = append(st.Unset, name)
		}
	}
	st.Unset = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(st.Unset))), func(name string) bool {
		_, set := after[name]
		return set
	})
	for name, value := range after {
		old, had := before[name]
		if had && old == value || shellsOwn(name) {
			continue
		}
		if st.Env == nil {
			st.Env = map[string][]byte{}
		}
		st.Env[name] = []byte(value)
	}
}

// shellsOwn reports whether each shell sets the variable for itself.
func shellsOwn(name string) bool { return name == "PWD" || name == "SHLVL" || name == "_" }

// Define replaces what the shell has besides its exports. The variables are NAME=value.
func (st *State) Define(unexported []string, definitions string) {
	st.Variables, st.Definitions = map[string][]byte{}, []byte(definitions)
	for name, value := range variables(unexported) {
		st.Variables[name] = []byte(value)
	}
}

// Prelude returns the shell code that brings back what Define was given, but for the variables that a request sets.
func (st *State) Prelude(requested map[string]string) string {
	var code strings.Builder
	for _, name := range slices.Sorted(maps.Keys(st.Variables)) {
		if _, set := requested[name]; !set {
			code.WriteString(name + "=" + shell.Quote(string(st.Variables[name])) + "\n")
		}
	}
	return code.String() + string(st.Definitions)
}

func variables(env []string) map[string]string {
	values := make(map[string]string, len(env))
	for _, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		values[name] = value
	}
	return values
}
