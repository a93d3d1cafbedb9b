package e2b

import (
	"net/http"
	"path"
	"strings"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Every E2B sandbox has the users user and root. Here both have the job's rights, and differ only in their home.
const userHome, rootHome = "/home/user", "/root"

// homeOf returns the home of the user that a request names. Without an image, root's is made at its first use.
func (c call) homeOf(r *http.Request) (string, error) {
	name, _, _ := r.BasicAuth()
	if r.URL.Path == "/files" {
		name = r.URL.Query().Get("username")
	}
	switch name {
	case "", "user":
		return userHome, nil
	case "root":
		if c.box.Image != "" {
			return rootHome, nil
		}
		_, err := c.addTop(r.Context(), rootHome)
		if err == nil {
			_, err = c.direct().Stat(r.Context(), rootHome)
		}
		if codeOf(err) == pb.CodeBadWorkspace { // the policy shows the host's
			return userHome, nil
		}
		return rootHome, err
	}
	return "", protocol.Refusal(codeUnauthenticated, "invalid username %.40q: a sandbox has only user and root", name)
}

// absolute returns a path as the call's user means it.
func (c call) absolute(name string) string {
	switch {
	case path.IsAbs(name):
		return path.Clean(name)
	case name == "~" || strings.HasPrefix(name, "~/"):
		return path.Join(c.home, name[1:])
	}
	return path.Join(c.home, name)
}

// filePath returns a path as a tree takes it.
func (c call) filePath(name string) string { return text.Path(c.absolute(name)) }
