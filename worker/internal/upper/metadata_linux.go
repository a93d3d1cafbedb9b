package upper

import (
	"strings"

	"golang.org/x/sys/unix"
)

// metadataOf returns a file's Entry.Metadata. What cannot be read, or does not fit, is left out.
func (l *sender) metadataOf(parent int, name, rel string) (list string) {
	if l.metadataIn == "" {
		return ""
	}
	if size, err := unix.Llistxattr(l.metadataIn+"/"+rel, nil); err != nil || size == 0 {
		return ""
	}
	fd, err := unix.Openat(parent, name, openFlags, 0)
	if err != nil {
		return ""
	}
	defer func() { _ = unix.Close(fd) }()
	names, value := make([]byte, 2*MaxMetadata), make([]byte, MaxMetadata)
	size, _ := unix.Flistxattr(fd, names)
	for name := range strings.SplitSeq(string(names[:max(size, 0)]), "\x00") {
		key, ok := strings.CutPrefix(name, MetadataPrefix)
		if !ok {
			continue
		}
		if n, err := unix.Fgetxattr(fd, name, value); err == nil {
			if pair := key + "\x00" + string(value[:n]) + "\x00"; strings.Count(pair, "\x00") == 2 && len(list)+len(pair) <= MaxMetadata {
				list += pair
			}
		}
	}
	return list
}

// SetMetadata gives an open file the entry's metadata, as far as its file system has room.
func (e Entry) SetMetadata(fd int) {
	for fields := strings.Split(e.Metadata, "\x00"); len(fields) > 1; fields = fields[2:] {
		_ = unix.Fsetxattr(fd, MetadataPrefix+fields[0], []byte(fields[1]), 0)
	}
}
