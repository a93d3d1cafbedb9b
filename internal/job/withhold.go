package job

import (
	"maps"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// DeniedFiles returns the denied ones among a request's files under /tmp, which a hook copies from the host.
func DeniedFiles(q *pb.Request, denied func(path string) bool) []string {
	allowed := func(name string) bool { return !strings.HasPrefix(name, "/tmp/") || !denied(name) }
	return slices.DeleteFunc(slices.Sorted(maps.Keys(q.GetFiles())), allowed)
}

// Withhold takes the denied files out of the request, and says so.
func Withhold(j *record.Job, denied func(path string) bool) {
	withheld := DeniedFiles(j.Request, denied)
	for _, name := range withheld {
		delete(j.Request.Files, name)
	}
	if len(withheld) > 0 {
		names := text.Line(text.Clip(strings.Join(withheld, ", "), 300))
		j.Notes = append(j.Notes, "the policy denies "+names+", so that was not copied into the sandbox")
	}
}
