//go:build cgo

package handoff

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/airlock/airlock/internal/caller"
)

// identity is what decides which files a process sees and may touch, and how it reads a command.
type identity struct {
	status string
	files  []fs.FileInfo
}

func identify(dir string) (id identity, err error) {
	for _, name := range []string{"/exe", "/root", "/ns/mnt", "/ns/net", "/ns/user"} {
		info, err := os.Stat(dir + name)
		if err != nil {
			return id, err
		}
		id.files = append(id.files, info)
	}
	status, err := os.ReadFile(dir + "/status")
	id.status = string(status)
	return id, err
}

func field(status, name string) string {
	_, rest, _ := strings.Cut(status, "\n"+name+":\t")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}

// rights are the fields of a status that must agree. A process that is confined, by Landlock too, differs in the last two.
var rights = []string{"Uid", "Gid", "Groups", "CapEff", "NoNewPrivs", "Seccomp_filters"}

func (id identity) same(other identity) bool {
	return slices.EqualFunc(id.files, other.files, os.SameFile) &&
		!slices.ContainsFunc(rights, func(name string) bool { return field(id.status, name) != field(other.status, name) })
}

// peer is the process at the other end of a connection.
type peer struct {
	// dir is its directory in /proc.
	dir     string
	args    []string
	process caller.Process
}

// peerOf describes the connecting process, and fails unless it has the given identity. If its pid is reused meanwhile, the
// connection is already closed, so nothing reaches the wrong process.
func peerOf(conn *net.UnixConn, want identity) (*peer, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	var cred *syscall.Ucred
	errControl := raw.Control(func(fd uintptr) {
		cred, err = syscall.GetsockoptUcred(int(fd), syscall.SOL_SOCKET, syscall.SO_PEERCRED)
	})
	if err := errors.Join(errControl, err); err != nil {
		return nil, err
	}
	dir := "/proc/" + strconv.Itoa(int(cred.Pid))
	id, err := identify(dir)
	if err != nil || int(cred.Uid) != os.Geteuid() || !id.same(want) {
		return nil, errors.Join(err, errors.New("the process is not like this one"))
	}
	argv, errArgv := readList(dir + "/cmdline")
	env, errEnv := readList(dir + "/environ")
	if err := errors.Join(errArgv, errEnv); err != nil {
		return nil, err
	}
	stdout, _ := os.Stat(dir + "/fd/1") // nil is the same as no file
	stderr, _ := os.Stat(dir + "/fd/2")
	p := &peer{dir: dir, args: argv[1:]}
	p.process = caller.Process{Env: env, Umask: field(id.status, "Umask"), Stdout: stdout, Stderr: stderr, Orphaned: func() bool {
		status, err := os.ReadFile(dir + "/status")
		return err == nil && field(string(status), "PPid") != field(id.status, "PPid")
	}}
	p.process.Dir, err = workingDir(dir, p.process.Getenv("PWD"))
	return p, err
}

func readList(file string) ([]string, error) {
	data, err := os.ReadFile(file)
	return strings.Split(strings.TrimSuffix(string(data), "\x00"), "\x00"), err
}

// workingDir is what os.Getwd would say in the process.
func workingDir(dir, pwd string) (string, error) {
	want, errStat := os.Stat(dir + "/cwd")
	link, errLink := os.Readlink(dir + "/cwd")
	for _, path := range []string{pwd, link} {
		if info, err := os.Stat(path); err == nil && filepath.IsAbs(path) && os.SameFile(info, want) {
			return path, nil
		}
	}
	return "", errors.Join(errStat, errLink, errors.New("the process's directory has no name"))
}
