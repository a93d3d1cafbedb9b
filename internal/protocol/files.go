package protocol

import (
	"crypto/sha256"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/fspath"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

const (
	// MaxFiles and MaxData bound the files of one message, and their data. In base64, that still fits a message.
	MaxFiles = 1000
	MaxData  = 512 << 10
	// MaxPath bounds a path, and a link's target.
	MaxPath = 4 << 10
)

var sessionName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.:@-]{0,127}$`)

// CheckSession refuses what cannot be a session's name. A valid one can be a file's name too.
func CheckSession(name string) *pb.Error {
	if sessionName.MatchString(name) {
		return nil
	}
	return Refusal(pb.CodeInvalidRequest, "session is %.140q; use 1 to 128 letters, digits and _ . : @ -, starting with a letter or digit", name)
}

// Hash returns the wire's hash of what r holds, and its size.
func Hash(r io.Reader) (hash string, size int64, err error) {
	sum := sha256.New()
	size, err = io.Copy(sum, r)
	return fmt.Sprintf("sha256:%x", sum.Sum(nil)), size, err
}

// Denied reports whether a workspace's denied paths cover a clean path that is relative to it.
func Denied(denied []string, path string) bool {
	return slices.ContainsFunc(denied, func(deny string) bool {
		top, anchored := strings.CutPrefix(deny, "./")
		return anchored && fspath.Within(path, top) || !anchored && strings.Contains("/"+path+"/", "/"+deny+"/")
	})
}
