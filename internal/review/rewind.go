package review

import (
	"strings"

	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Rewind says what a rewind to before the job first did or, as a dry run, would do.
func Rewind(r *pb.Rewind, first string, dryRun bool) string {
	var done []string
	if n := len(r.Undone); n > 0 {
		done = append(done, "undoes "+text.Count(int64(n), "job"))
	}
	if n := len(r.Canceled); n > 0 {
		done = append(done, "cancels "+text.Count(int64(n), "unfinished job"))
	}
	if len(done) == 0 {
		return "There is nothing to rewind: job " + first + " and the later ones have no change that could be undone."
	}
	start := "Rewound to before job " + first + ", which "
	if dryRun {
		start = "This is a dry run. A rewind to before job " + first + " "
	}
	return start + strings.Join(done, " and ") + ". " + Impact(r.Impact) + "."
}
