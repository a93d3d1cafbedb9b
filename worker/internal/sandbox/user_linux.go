package sandbox

import (
	"cmp"
	"fmt"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
)

// nobody is the user and the group as which a sandbox sees those that it does not map.
const nobody = 65534

// account is the worker's user, which is also each job's.
type account struct {
	name, fullName string
	uid, gid       uint32
	groups         []uint32
}

var me = sync.OnceValue(func() account {
	a := account{name: "airlock", uid: uint32(os.Geteuid()), gid: uint32(os.Getegid())}
	if u, err := user.Current(); err == nil {
		a.name, a.fullName = cmp.Or(u.Username, a.name), u.Name
	}
	groups, _ := os.Getgroups() // it fails only for a list that changes meanwhile
	for _, g := range groups {
		a.groups = append(a.groups, uint32(g))
	}
	return a
})

// owns reports whether a job can change a file with no more than the user's first group.
func (a account) owns(file *syscall.Stat_t) bool {
	return file.Uid == a.uid && (file.Gid == a.gid || a.uid == 0)
}

var fieldCleaner = strings.NewReplacer(":", "_", "\n", "_")

// passwd names no other person on the host.
func (a account) passwd(home string) string {
	text := fmt.Sprintf("%s:x:%d:%d:%s:%s:%s\n", a.name, a.uid, a.gid, fieldCleaner.Replace(a.fullName), fieldCleaner.Replace(home), bashPath)
	if a.uid != 0 {
		text = "root:x:0:0:root:/root:" + bashPath + "\n" + text
	}
	return text + "nobody:x:65534:65534::/nonexistent:/usr/sbin/nologin\n"
}

func (a account) group() string {
	var text strings.Builder
	for _, gid := range slices.Compact(slices.Sorted(slices.Values(append([]uint32{0, nobody, a.gid}, a.groups...)))) {
		name, members := map[uint32]string{0: "root", nobody: "nogroup"}[gid], ""
		if g, err := user.LookupGroupId(strconv.Itoa(int(gid))); err == nil {
			name = g.Name
		} else if gid == a.gid {
			name = a.name
		}
		if gid != a.gid && slices.Contains(a.groups, gid) {
			members = a.name
		}
		if name != "" {
			_, _ = fmt.Fprintf(&text, "%s:x:%d:%s\n", name, gid, members)
		}
	}
	return text.String()
}
