package guest

import (
	_ "embed"
	"fmt"
	"regexp"
	"strings"

	"github.com/airlock/airlock/worker/internal/wire"
)

//go:embed state.bash
var stateSource string

// captureTrap makes the shell save its state when it exits.
var captureTrap = func() string {
	var names, code strings.Builder
	for _, c := range "ABCDEFGHIJKLMNOPQRSTUVWXYZ_abcdefghijklmnopqrstuvwxyz" {
		names.WriteString(` "${!` + string(c) + `@}"`)
	}
	for line := range strings.Lines(stateSource) {
		if !strings.HasPrefix(line, "#") {
			code.WriteString(line)
		}
	}
	return strings.NewReplacer("@NAMES@", names.String(), "@FILE@", wire.StateFile).Replace(code.String())
}()

// debugTrap guards captureTrap against the command. It slows loops of builtins, so only a script that mayLoseTrap gets it.
//
// functrace takes it into functions and sourced files, and into subshells, which drop it. That option would do the same
// for the command's own DEBUG and RETURN traps, so it goes off before one is set, unless the command has asked for it.
const debugTrap = `__airlock[6]=1; builtin set -T
builtin trap '{ if ((BASHPID != $$)); then __airlock[5]=$_; builtin trap - DEBUG; [[ ! ${__airlock[6]} ]] || builtin set +T; builtin : "${__airlock[5]}"
elif [[ ${FUNCNAME-} == __airlock ]]; then ((1))
elif ((__airlock[3] > 0 && __airlock[3]--)) || [[ " $BASH_COMMAND" == @(*" "@(exec|kill|trap)" "|" set "*@(T|functrace))* ]]; then
__airlock[5]=$_; builtin eval "${__airlock[2]}" && builtin :; builtin : "${__airlock[5]}"; fi; } 2>&-' DEBUG
`

var mayLoseTrap = regexp.MustCompile(`(^|[\s;&|({"'])(exec|kill|trap|source|eval)\s|(^|[;&|({\n])\s*\.\s`)

// sessionStart is what a shell runs just before the job's script.
func sessionStart(job *wire.Run) string {
	var code string
	if job.Prelude != "" {
		// A function may have been defined under extglob, and then cannot be read without it.
		code = fmt.Sprintf("builtin shopt -s extglob\nbuiltin eval %s 2>&-\nbuiltin shopt -u extglob\n", quote(job.Prelude)) +
			"[[ ! ${BASH_ALIASES[*]} ]] || builtin shopt -s expand_aliases\n"
	}
	if !job.CaptureState {
		return code
	}
	if code += captureTrap; mayLoseTrap.MatchString(job.Script) || mayLoseTrap.MatchString(job.Prelude) {
		code += debugTrap
	}
	return code
}
