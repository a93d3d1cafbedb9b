//go:build linux

package worker

import (
	"maps"
	"slices"

	"github.com/airlock/airlock/internal/secrets"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/worker/internal/session"
)

var asterisks = text.Pattern(`\*+`)

// noteMasked records what the masker hides in a session's variables.
func noteMasked(st *session.State, m *secrets.Masker) {
	st.Masked = map[string][][]int{}
	for _, variables := range []map[string][]byte{st.Env, st.Variables} {
		for name, value := range variables {
			if masked := slices.Clone(value); m.Mask(masked) {
				st.Masked[name] = asterisks().FindAllIndex(masked, -1)
			}
		}
	}
}

// maskedInVariables returns those values, whether or not a file still has them.
func maskedInVariables(st session.State) (values []secrets.Value) {
	for _, name := range slices.Sorted(maps.Keys(st.Masked)) {
		value, exported := st.Env[name]
		if !exported {
			value = st.Variables[name]
		}
		for _, at := range st.Masked[name] {
			if at[1] <= len(value) {
				// This leaves out a common word, which is a secret only after its name.
				values = append(values, secrets.Variables(map[string]string{"SECRET": string(value[at[0]:at[1]])})...)
			}
		}
	}
	return values
}
