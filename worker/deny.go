//go:build linux

package worker

import (
	"path/filepath"

	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/secretfiles"
)

// denyBelow applies relative paths of deny below the workspace too, so that naming a higher one lifts nothing.
func denyBelow(rules *policy.Policy, home string, m policy.Mounts, requested string) (policy.Mounts, error) {
	names := rules.DeniedNames()
	if len(names) == 0 || m.Workspace == "" {
		return m, nil
	}
	holding, complete := secretFiles.Holding(m.Workspace, names)
	if !complete {
		return m, protocol.Refusal(pb.CodePolicyDenied, "the workspace %s has over %d directories, too many to search for the relative paths of deny; "+
			"name a deeper one", text.Line(m.Workspace), secretfiles.MaxDirectories)
	}
	return rules.Resolve(home, requested, holding...)
}

// withholdDenied takes out the files that a hook copied from a denied part of the host's /tmp.
// The producer has done so as far as the policy's text tells; here its links are known too.
func (r *run) withholdDenied() {
	r.job.Withhold(func(path string) bool {
		_, denied := r.mounts.Denied(filepath.Clean(path))
		return denied
	})
}
