//go:build linux

package worker

import (
	"strings"
	"testing"

	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func TestTheReportNamesAPathThatWasNotSearchedWhole(t *testing.T) {
	p := planFor(&pb.Request{})
	e := execution{recorder: &recorder{job: p.job}}
	e.recorder.masking.search = func() knownSecrets { return knownSecrets{partial: []string{"/real/huge"}} }
	e.recorder.masking.start()
	if notes := compose(p, e, measurement{}, nil).Outcome.Notes; len(notes) != 1 || !strings.HasPrefix(notes[0], "/real/huge is too large") {
		t.Errorf("%q", notes)
	}
}
