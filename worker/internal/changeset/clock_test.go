//go:build linux

package changeset

import (
	"testing"

	"github.com/airlock/airlock/worker/internal/changeset/tree"
)

func TestAWholeSecondIsRoundedOnlyWhereFractionsMayBeLost(t *testing.T) {
	const second = 1_700_000_000e9
	for dir, want := range map[string]bool{"/dev/shm": false, "/proc": true} {
		host, err := tree.Open(dir)
		if err != nil {
			t.Fatal(err)
		}
		if got := changedSince(host, tree.Node{Kind: tree.File, CTime: second}, second+5e8); got != want {
			t.Errorf("%s: a stamp half a second before the job counts as a change: %v", dir, got)
		}
		host.Close()
	}
}
