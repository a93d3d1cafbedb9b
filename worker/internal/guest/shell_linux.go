package guest

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/worker/internal/wire"
)

// parkedShell is a real `bash -c` that was started before its script was known.
//
// It waits in its BASH_ENV file, which bash reads before it looks at the -c
// argument. The guest then writes the script over that argument, in the shell's
// memory, so that messages, line numbers, $0 and the exec of a last command are
// bash's own. Should the write have no effect, the argument as it stands
// evaluates the same script.
type parkedShell struct {
	*process
	locale   []string
	status   int     // the shell writes a line here when it waits, and another if cd fails
	prelude  int     // the shell sources this
	argument uintptr // the -c argument's address, or 0
}

const (
	parkedRoom  = 16 << 10
	parkedStart = "echo >&4; . /dev/fd/5; : bash" // the last word is for $_
)

var parkedArgument = wire.ParkedScript + strings.Repeat(" ", parkedRoom-len(wire.ParkedScript))

// startParked must be called inside.
func (c *container) startParked(locale []string) (*parkedShell, error) {
	start, errStart := newPipe()
	status, errStatus := newPipe()
	prelude, errPrelude := newPipe()
	defer closeFD(&start.r, &start.w, &status.w, &prelude.r)
	err := errors.Join(errStart, errStatus, errPrelude, writeAll(start.w, []byte(parkedStart)))
	sh := &parkedShell{locale: locale, status: status.r, prelude: prelude.w}
	if err == nil {
		// With SHELL and HOME set, bash does not look its user up. Every job replaces both.
		env := append([]string{"BASH_ENV=/dev/fd/3", "SHELL=" + c.boot.Bash, "HOME=/"}, locale...)
		sh.process, err = c.start(c.boot.Bash, []string{"bash", "-c", parkedArgument}, env, false, -1, start.r, status.w, prelude.r)
	}
	if err != nil {
		closeFD(&sh.status, &sh.prelude)
		return nil, err
	}
	return sh, nil
}

// await reports whether the shell came to wait. If not, the job starts a shell
// of its own, and learns the reason from that.
func (sh *parkedShell) await() bool {
	if readSome(sh.status, make([]byte, 1)) == 0 {
		sh.abandon()
		return false
	}
	maps, _ := os.ReadFile("/proc/" + strconv.Itoa(sh.pid) + "/maps")
	for line := range strings.Lines(string(maps)) {
		if !strings.HasSuffix(line, "[stack]\n") {
			continue
		}
		span, _, _ := strings.Cut(line, " ")
		_, end, _ := strings.Cut(span, "-")
		top, _ := strconv.ParseUint(end, 16, 64)
		stack := make([]byte, parkedRoom+4096)
		base := uintptr(top) - uintptr(len(stack))
		if _, err := unix.ProcessVMReadv(sh.pid, local(stack), []unix.RemoteIovec{{Base: base, Len: len(stack)}}, 0); err != nil {
			break
		}
		if at := bytes.Index(stack, []byte(parkedArgument)); at >= 0 {
			sh.argument = base + uintptr(at)
		}
	}
	return true
}

func local(b []byte) []unix.Iovec { return []unix.Iovec{{Base: &b[0], Len: uint64(len(b))}} }

func (sh *parkedShell) abandon() {
	sh.close()
	closeFD(&sh.status, &sh.prelude)
}

// suits reports whether the job would run here just as in a shell started for it.
func (sh *parkedShell) suits(job *wire.Run) bool {
	return job.Script != "" && len(job.Script) < parkedRoom && len(job.Stdin) == 0 && !job.OpenStdin &&
		slices.Equal(sh.locale, localeOf(job.Env)) && !slices.ContainsFunc(job.Env, readAtStart)
}

// resume gives the shell its job.
func (sh *parkedShell) resume(job *wire.Run) error {
	if sh.argument != 0 {
		script := make([]byte, parkedRoom)
		copy(script, job.Script)
		_, _ = unix.ProcessVMWritev(sh.pid, local(script), []unix.RemoteIovec{{Base: sh.argument, Len: parkedRoom}}, 0)
	}
	var b strings.Builder
	b.WriteString("cd -- " + quote(job.Cwd) + " 2>&- || { echo >&4; exit; }\nexec 3<&- 4>&- 5<&-\nunset BASH_ENV OLDPWD\nexport OLDPWD")
	for _, pair := range job.Env {
		if !isLocale(pair) {
			b.WriteString(" " + quote(pair))
		}
	}
	b.WriteString("\nBASH_EXECUTION_STRING=" + quote(job.Script) + "\n")
	if job.MergeOutput {
		b.WriteString("exec 2>&1\n")
	}
	b.WriteString("umask " + strconv.FormatInt(int64(job.Umask), 8) + "\nSECONDS=0\n" + sessionStart(job))
	defer closeFD(&sh.prelude)
	return writeAll(sh.prelude, []byte(b.String()))
}

// refusedCwd reports whether the shell, which has exited, could not enter the job's directory.
func (sh *parkedShell) refusedCwd() bool { return readSome(sh.status, make([]byte, 1)) > 0 }

func isLocale(pair string) bool {
	return strings.HasPrefix(pair, "LANG=") || strings.HasPrefix(pair, "LC_")
}

func localeOf(env []string) []string {
	return slices.DeleteFunc(slices.Clone(env), func(pair string) bool { return !isLocale(pair) })
}

// readAtStart reports whether exporting a variable later differs from starting bash with it.
func readAtStart(pair string) bool {
	name, _, _ := strings.Cut(pair, "=")
	for i, c := range name {
		if c != '_' && (c < 'A' || c > 'Z') && (c < 'a' || c > 'z') && (i == 0 || c < '0' || c > '9') {
			return true
		}
	}
	for _, prefix := range []string{"BASH", "LD_", "GLIBC_", "MALLOC_", "POSIX", "COMP_", "EPOCH"} {
		if strings.HasPrefix(name, prefix) {
			return true
		}
	}
	switch name {
	case "_", "DIRSTACK", "EUID", "FUNCNAME", "GCONV_PATH", "GLOBIGNORE", "GROUPS", "HISTCMD", "IFS", "LINENO",
		"LOCPATH", "OPTERR", "OPTIND", "PIPESTATUS", "PPID", "PS1", "PS2", "PS4", "RANDOM", "SECONDS",
		"SHELLOPTS", "SHLVL", "SRANDOM", "SSH_CLIENT", "SSH2_CLIENT", "UID":
		return true
	}
	return false
}

func quote(s string) string { return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'" }

// maxArgument is the longest argument that Linux passes to a program.
const maxArgument = 128<<10 - 1

// shellCommand returns the arguments and environment of a shell started for the job. It must be called inside.
func shellCommand(job *wire.Run) (argv, env []string, err error) {
	script, env := job.Script, job.Env
	if len(script) > maxArgument {
		const file = wire.RunDir + "/.script"
		if err := writeFile(file, []byte(script)); err != nil {
			return nil, nil, err
		}
		script = `eval "$(<` + file + `)"`
	}
	if session := sessionStart(job); session != "" {
		const file = wire.RunDir + "/.start"
		start := "unset BASH_ENV\n"
		if own := getenv(env, "BASH_ENV"); own != "" {
			start += "export BASH_ENV=" + quote(own) + "\n[[ ! -e $BASH_ENV ]] || . \"$BASH_ENV\"\n"
		}
		if err := writeFile(file, []byte(start+session+"builtin : bash\n")); err != nil {
			return nil, nil, err
		}
		env = slices.DeleteFunc(slices.Clone(env), func(pair string) bool { return strings.HasPrefix(pair, "BASH_ENV=") })
		env = append(env, "BASH_ENV="+file)
	}
	return []string{"bash", "-c", script}, env, nil
}
