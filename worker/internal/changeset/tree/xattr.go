//go:build linux

package tree

import (
	"strings"

	"golang.org/x/sys/unix"
)

// Xattrs returns the extended attributes of p whose names have a prefix, without it. What cannot be read is left out.
func (t *Tree) Xattrs(p, prefix string) (found map[string]string) {
	_ = t.pinned("", p, func(name string) error {
		size, err := unix.Listxattr(name, nil)
		if err != nil || size == 0 {
			return err
		}
		const largest = 64 << 10
		names, value := make([]byte, size), make([]byte, largest)
		if size, err = unix.Listxattr(name, names); err != nil {
			return err
		}
		found = map[string]string{}
		for key := range strings.SplitSeq(string(names[:size]), "\x00") {
			if short, ok := strings.CutPrefix(key, prefix); ok {
				if n, err := unix.Getxattr(name, key, value); err == nil {
					found[short] = string(value[:n])
				}
			}
		}
		return nil
	})
	return found
}

// SetXattr sets an extended attribute of p itself.
func (t *Tree) SetXattr(p, key, value string) error {
	return t.pinned("set an attribute of", p, func(name string) error { return unix.Setxattr(name, key, []byte(value), 0) })
}
