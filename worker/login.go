//go:build linux

package worker

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// profiles are what a login shell looks for in its HOME. It reads the first that it finds.
var profiles = []string{".bash_profile", ".bash_login", ".profile"}

// systemProfile reads an image's /etc/profile. Many set PATH anew, so what that drops of the image's is put back in front.
const systemProfile = `if [ -r /etc/profile ]; then __rest=$PATH: __lost=; . /etc/profile
while [ -n "$__rest" ]; do case :$PATH: in *:"${__rest%%:*}":*) ;; *) __lost=$__lost${__rest%%:*}: ;; esac; __rest=${__rest#*:}; done
PATH=$__lost$PATH; unset __rest __lost; fi
`

// plainSudo stands in for sudo, which programs for hosted sandboxes count on. It runs the command with the job's own rights.
const plainSudo = `sudo() { while :; do case $1,${2-} in
-u,root | -u,user) shift 2 ;; --,*) shift; break ;; -[EHn],* | --preserve-env*) shift ;;
-*) echo "airlock: sudo has only -E, -H, -n, -u root and -u user here" >&2; return 1 ;; *) break ;; esac; done; env "$@"; }
`

var namesSudo = regexp.MustCompile(`\bsudo\s`)

// asLoginShell puts the reading of the profile in place of the session's shell state, if the request asks for that.
func (p plan) asLoginShell() plan {
	if !p.job.Request.LoginShell {
		return p
	}
	st := &p.state
	st.Cwd, st.Env, st.Unset, st.Variables, st.Definitions, st.Umask = nil, nil, nil, nil, nil, ""
	code := ""
	if p.job.Image != nil {
		code = systemProfile
	}
	if p.ownHome() && namesSudo.MatchString(p.job.Request.Command) {
		if p.job.Image != nil {
			code += "command -v sudo >/dev/null || "
		}
		code += plainSudo
	}
	// A profile is code that the command's text does not show, so one that is known to be missing saves the job gVisor.
	if !p.ownHome() || p.job.Request.Env["HOME"] != "" || slices.ContainsFunc(profiles, func(name string) bool {
		_, err := os.Lstat(filepath.Join(p.session.Scratch(), name))
		return err == nil
	}) {
		var tries []string
		for _, name := range profiles {
			tries = append(tries, "if [ -r ~/"+name+" ]; then . ~/"+name+"; ")
		}
		code += strings.Join(tries, "el") + "fi"
	}
	st.Definitions = []byte(code)
	return p
}
