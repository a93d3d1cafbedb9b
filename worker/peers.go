//go:build linux

package worker

import (
	"maps"
	"regexp"
	"slices"
	"strconv"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/shell"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/sandbox"
)

// peers returns the jobs with which a job shares its loopback. Those whose pid it may name have that pid there.
func (w *worker) peers(s *segment) (peers []sandbox.Peer) {
	for _, other := range w.sessionRuns(s.run) {
		peer := other.sandbox.Peer
		if other.pid != 0 && mayName(s.plan.job.Request, other.pid) {
			peer.FirstID = uint16(other.pid)
		}
		peers = append(peers, peer)
	}
	return peers
}

var (
	aboutProcesses = regexp.MustCompile(`\b(kill|ps|pgrep|pidof|top)\b|/proc\b`)
	numbers        = regexp.MustCompile(`\b\d+\b`)
)

// mayName reports whether a request may use a pid. Giving a process its pid takes a fork for each id below, which
// other commands are spared.
func mayName(q *pb.Request, pid int32) bool {
	texts := slices.AppendSeq([]string{shell.CommandLine(q)}, maps.Values(q.Env))
	return protocol.Interactive(q) || aboutProcesses.MatchString(texts[0]) ||
		slices.ContainsFunc(texts, func(text string) bool {
			return slices.Contains(numbers.FindAllString(text, -1), strconv.Itoa(int(pid)))
		})
}
