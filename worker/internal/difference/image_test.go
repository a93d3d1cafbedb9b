package difference

import (
	"strings"
	"testing"

	"github.com/airlock/airlock/worker/internal/syscalls"
)

func TestWritesInAnImage(t *testing.T) {
	for _, c := range []struct {
		name string
		kept bool
		want string
	}{
		{"/usr/bin/tool", false, "only a session keeps"},
		{"/usr/bin/tool", true, ""},
		{"/srv/beside/file", true, "not on the host"},
		{"/srv/work/file", false, ""},
		{"/tmp/file", false, ""},
		{"/root/.npm/log", false, ""},
		{"/usr/lib/__pycache__/a.pyc", false, ""},
	} {
		w := &Image{Home: "/root", Workspace: "/srv/work", Kept: c.kept, Near: []string{"/srv"}}
		w.Observe(syscalls.Event{Kind: syscalls.Write, Target: c.name, Done: true}, syscalls.Judgement{})
		if got := strings.Join(w.Sentences(), ""); !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%+v: %q", c, got)
		}
	}
}
