package record

import (
	"maps"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/text"
)

// Withhold takes the denied ones out of the request's files under /tmp, which a hook copies from the host, and says so.
func (j *Job) Withhold(denied func(path string) bool) {
	var withheld []string
	for _, name := range slices.Sorted(maps.Keys(j.Request.Files)) {
		if strings.HasPrefix(name, "/tmp/") && denied(name) {
			delete(j.Request.Files, name)
			withheld = append(withheld, name)
		}
	}
	if len(withheld) > 0 {
		names := text.Line(text.Clip(strings.Join(withheld, ", "), 300))
		j.Notes = append(j.Notes, "the policy denies "+names+", so that was not copied into the sandbox")
	}
}
