package cgroup

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

func write(dir, name, value string) error {
	f, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}

// writeOptional is for files that depend on the kernel's version or configuration.
func writeOptional(dir, name, value string) error {
	if err := write(dir, name, value); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func exists(dir, name string) bool {
	_, err := os.Stat(filepath.Join(dir, name))
	return err == nil
}

func gone(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH) }

// words is the content of a file, or nothing if its group or process has gone.
func words(dir, name string) []string {
	b, _ := os.ReadFile(filepath.Join(dir, name))
	return strings.Fields(string(b))
}

func numbers(words []string) []int {
	var out []int
	for _, w := range words {
		if n, err := strconv.Atoi(w); err == nil {
			out = append(out, n)
		}
	}
	return out
}

func members(dir string) []int { return numbers(words(dir, "cgroup.procs")) }

func distinct(dirs ...string) []string {
	dirs = slices.DeleteFunc(dirs, func(d string) bool { return d == "" })
	slices.Sort(dirs)
	return slices.Compact(dirs)
}

// valueOf finds the number that follows key, or the first one if key is empty.
func valueOf(words []string, key string) (int64, bool) {
	i := slices.Index(words, key) + 1
	if key != "" && i == 0 || i >= len(words) {
		return 0, false
	}
	n, err := strconv.ParseInt(words[i], 10, 64)
	return n, err == nil
}

// A counter is a number in a cgroup file. The file stays open, so reading costs one system call.
type counter struct {
	file *os.File
	key  string
}

func (c counter) read() (int64, error) {
	if c.file == nil {
		return 0, nil
	}
	var buf [1024]byte
	n, err := c.file.ReadAt(buf[:], 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return 0, err
	}
	v, ok := valueOf(strings.Fields(string(buf[:n])), c.key)
	if !ok {
		return 0, fmt.Errorf("%s holds no number %q", c.file.Name(), c.key)
	}
	return v, nil
}
