//go:build linux

package worker

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"
)

func TestOutputEndsOnceThereIsMoreThanCanBeMasked(t *testing.T) {
	var found knownSecrets
	var out strings.Builder
	killed := false
	m := &masking{search: func() knownSecrets { return found }, kill: func() { killed = true }}
	for _, err := range []error{nil, errors.New("too many"), nil} {
		found.err, m.due = err, time.Time{}
		_, _ = fmt.Fprintln(m.guard(&out), err)
	}
	if _, err := m.state(); out.String() != "<nil>\n" || !killed || err == nil {
		t.Errorf("%q, killed: %t, %v", out.String(), killed, err)
	}
}
