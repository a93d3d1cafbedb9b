//go:build linux

package worker

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// profiles are what a login shell looks for in its HOME. It reads the first that it finds.
var profiles = []string{".bash_profile", ".bash_login", ".profile"}

// asLoginShell puts the reading of the profile in place of the session's shell state, if the request asks for that.
func (p plan) asLoginShell() plan {
	if !p.job.Request.LoginShell {
		return p
	}
	st := &p.state
	st.Cwd, st.Env, st.Unset, st.Variables, st.Definitions, st.Umask = nil, nil, nil, nil, nil, ""
	// A profile is code that the command's text does not show, so one that is known to be missing saves the job gVisor.
	if !p.ownHome() || slices.ContainsFunc(profiles, func(name string) bool {
		_, err := os.Lstat(filepath.Join(p.session.Scratch(), name))
		return err == nil
	}) {
		var tries []string
		for _, name := range profiles {
			tries = append(tries, "if [ -r ~/"+name+" ]; then . ~/"+name+"; ")
		}
		st.Definitions = []byte(strings.Join(tries, "el") + "fi")
	}
	return p
}
