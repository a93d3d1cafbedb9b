package guest

import (
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/worker/internal/wire"
)

// directCommand returns what `bash -c` would execute for a plain script. That
// spares a job without a parked shell the start of one. It returns no file
// where bash could do or say anything else. It must be called inside.
func directCommand(job *wire.Run) (file string, argv, env []string) {
	argv = job.Direct
	affectsBash := func(pair string) bool {
		return readAtStart(pair) || strings.HasPrefix(pair, "OLDPWD=") || strings.HasPrefix(pair, "EXECIGNORE=")
	}
	// Bash warns of a locale that the system lacks, and expands ~ in PATH.
	if argv == nil || slices.ContainsFunc(job.Env, affectsBash) || !slices.Equal(localeOf(job.Env), defaultLocale) ||
		slices.ContainsFunc(strings.Split(getenv(job.Env, "PATH"), ":"), isIrregular) {
		return "", nil, nil
	}
	// Only the system's own binaries are sure to start, and it is bash that words a failure.
	if file = lookPath(argv[0], job.Env); !strings.HasPrefix(file, "/usr/bin/") || !isBinary(file) {
		return "", nil, nil
	}
	return file, argv, append(slices.Clip(job.Env), "SHLVL=0", "_="+file)
}

// isIrregular reports whether bash might spell a program in dir otherwise than lookPath does.
func isIrregular(dir string) bool { return !path.IsAbs(dir) || dir != path.Clean(dir) }

func isBinary(file string) bool {
	fd, err := unix.Open(file, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer closeFD(&fd)
	magic := make([]byte, 4)
	readSome(fd, magic)
	return string(magic) == "\x7fELF" && unix.Access(file, unix.X_OK) == nil
}
