package hook

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/internal/config"
)

const (
	tmp = "/tmp"
	// maxCarried leaves room in a request for the longest command.
	maxCarried = 256 << 10
	maxNamed   = 256
)

var (
	plainWord  = regexp.MustCompile("[^\\s'\"`;|&<>()=,:@]+")
	quotedPath = regexp.MustCompile(`"/tmp/[^"]+"|'/tmp/[^']+'`)
)

// namedInTmp lists the paths under /tmp that a command may mean. A wrong guess
// costs little: most name no file.
func namedInTmp(command string) (paths []string) {
	add := func(path string) {
		if path = filepath.Clean(path); strings.HasPrefix(path, tmp+"/") && len(paths) < maxNamed && !slices.Contains(paths, path) {
			paths = append(paths, path)
		}
	}
	for _, quoted := range quotedPath.FindAllString(command, maxNamed) {
		add(quoted[1 : len(quoted)-1])
	}
	dir, previous := "", ""
	for _, word := range plainWord.FindAllString(command, -1) {
		path := word
		if !filepath.IsAbs(word) {
			path = filepath.Join(dir, word)
		}
		if previous == "cd" {
			dir = path
		} else {
			add(path)
		}
		previous = word
	}
	return paths
}

// carried is a file of the host's /tmp on its way into the session's.
type carried struct {
	content    string
	executable bool
	// stamp changes whenever the file is written.
	stamp string
}

// readTmp reads a file that the agent's own tools may have written: a recent,
// regular file of this user that has one name, reached through no link. For
// anything else it returns nil. The error is for such a file that cannot travel.
func readTmp(path string, room int, private []string) (*carried, error) {
	if withinAny(path, private) {
		return nil, nil
	}
	file := openTmp(path)
	if file == nil {
		return nil, nil
	}
	defer func() { _ = file.Close() }()
	var stat unix.Stat_t
	if unix.Fstat(int(file.Fd()), &stat) != nil || !ownFile(&stat) || inAnyHome(path) {
		return nil, nil
	}
	data, err := io.ReadAll(io.LimitReader(file, int64(room)+1))
	switch {
	case err != nil:
		return nil, err
	case len(data) > room:
		return nil, fmt.Errorf("a command's files may have %d bytes together", maxCarried)
	case !utf8.Valid(data):
		return nil, fmt.Errorf("its %d bytes are not UTF-8 text", len(data))
	}
	return &carried{string(data), stat.Mode&0o100 != 0, fmt.Sprintf("%d %.12x", stat.Mtim.Nano(), sha256.Sum256(data))}, nil
}

func ownFile(stat *unix.Stat_t) bool {
	return stat.Mode&unix.S_IFMT == unix.S_IFREG && int(stat.Uid) == os.Geteuid() && stat.Nlink == 1 &&
		time.Since(time.Unix(stat.Mtim.Unix())) < forgetAfter
}

// openTmp goes down one name at a time, so that no link is followed even if one appears meanwhile.
func openTmp(path string) *os.File {
	const flags = unix.O_RDONLY | unix.O_CLOEXEC | unix.O_NONBLOCK | unix.O_NOCTTY
	fd, err := unix.Open(tmp, flags|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil
	}
	for name := range strings.SplitSeq(strings.TrimPrefix(path, tmp+"/"), "/") {
		var stat unix.Stat_t
		next := -1
		// Merely opening a pipe or a device has effects.
		if unix.Fstatat(fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW) == nil && (stat.Mode&unix.S_IFMT == unix.S_IFDIR || ownFile(&stat)) {
			next, _ = unix.Openat(fd, name, flags|unix.O_NOFOLLOW, 0) // -1 on failure
		}
		_ = unix.Close(fd)
		if fd = next; fd < 0 {
			return nil
		}
	}
	return os.NewFile(uintptr(fd), path)
}

// inAnyHome recognises the state of any stack, since several homes may run side by side.
func inAnyHome(path string) bool {
	for dir := filepath.Dir(path); dir != "/"; dir = filepath.Dir(dir) {
		if _, err := config.ReadStack(dir); err == nil {
			return true
		}
	}
	return false
}
