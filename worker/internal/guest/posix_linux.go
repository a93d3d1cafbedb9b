package guest

import "github.com/airlock/airlock/worker/internal/wire"

// posixTrap saves what a POSIX shell can tell of itself, in the form of state.bash: its directory, exports and umask.
// It starts no process. The alias makes each line of `export -p` print its variable.
const posixTrap = `__airlock() { printf '%s\0' "$1"; }
trap '{ set +euxv; export -p >|` + wire.StateFile + `.env; alias export=__airlock
{ __airlock "$PWD"; . ` + wire.StateFile + `.env; printf "\0\0"; umask; printf "\0"; } >|` + wire.StateFile + `; } 2>/dev/null' EXIT
`

// posixCommand is shellCommand for an image without bash. It must be called inside.
func posixCommand(job *wire.Run) (argv, env []string, err error) {
	script, start := job.Script, ""
	if job.Prelude != "" {
		start = "command eval " + quote(job.Prelude) + " 2>/dev/null\n" // without `command`, bash's syntax would end the shell
	}
	if job.CaptureState {
		start += posixTrap
	}
	if start != "" {
		const file = wire.RunDir + "/.start"
		script, err = ". "+file+"; "+script, writeFile(file, []byte(start+":\n")) // on one line, to keep the lines' numbers
	}
	return []string{"sh", "-c", script}, job.Env, err
}
