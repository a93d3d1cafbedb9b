package session

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/protocol"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

const maxFurther = 16

var (
	topLevel = regexp.MustCompile(`^/\w[\w.-]{0,63}$`)
	// taken are the directories at the root that a sandbox has, or may have.
	taken = strings.Fields("/bin /dev /etc /home /lib /lib32 /lib64 /libx32 /proc /run /sandbox /sbin /sys /tmp /usr /var " + besideHome)
)

func (s Session) further(mount string) string { return filepath.Join(s.dir, "at-"+mount[1:]) }

// AddDirectory gives a session's own workspace a further directory, which the jobs that start later see at the root.
func (s Session) AddDirectory(ctx context.Context, mount string) (State, error) {
	return s.Update(ctx, func(st *State) error {
		switch {
		case slices.Contains(st.Further, mount):
			return nil
		case !topLevel.MatchString(mount) || slices.Contains(taken, mount):
			return protocol.Refusal(pb.CodeBadWorkspace, "to is %.80q; name a new directory at the root, such as /app", mount)
		case len(st.Further) == maxFurther:
			return protocol.Refusal(pb.CodeTooLarge, "the session has %d further directories at the root, which is the limit", maxFurther)
		}
		st.Further = append(st.Further, mount)
		return os.MkdirAll(s.further(mount), 0o700)
	})
}
