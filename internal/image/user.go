package image

import (
	"archive/tar"
	"fmt"
	"io"
	"path"
	"strconv"
	"strings"
)

// User is whom an image's jobs run as. Name and Home are "" if its /etc/passwd lacks the id.
type User struct {
	UID, GID   uint32
	Name, Home string
}

// user reads NAME or UID, each with an optional :GROUP or :GID, as a container's runtime does.
func (f *files) user(given string) (u User, err error) {
	name, group, hasGroup := strings.Cut(given, ":")
	if name == "" {
		name = "0"
	}
	uid, gid := name, "0"
	if fields := f.account("passwd", name); len(fields) >= 6 {
		uid, gid, u.Name = fields[2], fields[3], fields[0]
		if path.IsAbs(fields[5]) {
			u.Home = path.Clean(fields[5])
		}
	}
	if hasGroup {
		if fields := f.account("group", group); fields != nil {
			group = fields[2]
		}
		gid = group
	}
	id, errUser := strconv.ParseUint(uid, 10, 31)
	groupID, errGroup := strconv.ParseUint(gid, 10, 31)
	if errUser != nil || errGroup != nil {
		return u, fmt.Errorf("its /etc/passwd and /etc/group lack the user %.80q; name another with --user", given)
	}
	u.UID, u.GID = uint32(id), uint32(groupID)
	return u, nil
}

// account returns the fields of the line in a file of /etc that has a name or an id, or nil.
func (f *files) account(file, key string) []string {
	const longest = 1024
	n, err := f.linked("etc/" + file)
	if err != nil || n.kind != tar.TypeReg {
		return nil
	}
	data, _ := io.ReadAll(io.NewSectionReader(f.spool, n.offset, min(n.size, 1<<20))) // it was written a moment ago
	for line := range strings.SplitSeq(strings.ToValidUTF8(string(data), "\x00"), "\n") {
		if fields := strings.Split(line, ":"); len(fields) > 2 && (fields[0] == key || fields[2] == key) && len(line) <= longest && !strings.ContainsRune(line, 0) {
			return fields
		}
	}
	return nil
}

// workingDirectory makes an image's WORKDIR if it lacks that, and returns it, or "" for the root.
func (f *files) workingDirectory(given string) (string, error) {
	dir := path.Clean("/" + given)
	if _, _, err := f.enter(dir, "", true); err != nil || len(dir) > maxPath || strings.ContainsRune(dir, 0) {
		return "", fmt.Errorf("its WORKDIR %.80q cannot be made", given)
	}
	return strings.TrimSuffix(dir, "/"), nil
}
