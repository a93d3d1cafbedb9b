package lane_test

import (
	"testing"

	"github.com/airlock/airlock/internal/lane"
	"github.com/airlock/airlock/internal/policy"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func TestDecide(t *testing.T) {
	const trust = policy.IsolationTrustClassifier
	for name, c := range map[string]struct {
		facts lane.Facts
		want  string
	}{
		"plain":                  {lane.Facts{Variables: []string{"TZ", "GIT_AUTHOR_NAME"}}, pb.LaneNamespace},
		"dangerous":              {lane.Facts{Isolation: trust, Dangerous: true}, pb.LaneGVisor},
		"doubtful":               {lane.Facts{Isolation: trust, Score: 0.4}, pb.LaneGVisor},
		"opaque":                 {lane.Facts{Opaque: "a script"}, pb.LaneGVisor},
		"opaque, but trusted":    {lane.Facts{Isolation: trust, Opaque: "a script"}, pb.LaneNamespace},
		"preloads a library":     {lane.Facts{Variables: []string{"A", "LD_PRELOAD"}}, pb.LaneGVisor},
		"names gpg's settings":   {lane.Facts{Variables: []string{"GNUPGHOME"}}, pb.LaneGVisor},
		"names a prompt command": {lane.Facts{Variables: []string{"PROMPT_COMMAND"}}, pb.LaneGVisor},
		"always, by the policy":  {lane.Facts{Isolation: policy.IsolationGVisor}, pb.LaneGVisor},
	} {
		if got, reason := lane.Decide(c.facts); string(got) != c.want {
			t.Errorf("%s: %s, because %s", name, got, reason)
		}
	}
}
