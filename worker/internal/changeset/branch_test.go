//go:build linux

package changeset_test

import (
	"os"
	"slices"
	"testing"

	"github.com/airlock/airlock/worker/internal/changeset"
	ot "github.com/airlock/airlock/worker/internal/changeset/overlaytest"
)

// The fixture is the first format's, with the branches that the second one adds.
func TestTheSecondSetFormat(t *testing.T) {
	w := newWorld(t)
	fixture, err := os.ReadFile("testdata/set-v2")
	ot.Check(t, err)
	ot.Check(t, os.WriteFile(w.Dir()+"/sets/job", fixture, 0o600))
	equal(t, w.diff("", "job"), diffOfEveryKind)
	set, err := w.Load("job")
	ot.Check(t, err)
	defer set.Close()
	want := []changeset.Checkout{{Top: "/work", Branch: "main"}, {Top: "/work/sub", Branch: "feature", Held: true}}
	if !slices.Equal(set.Checkouts(), want) {
		t.Fatalf("got %v", set.Checkouts())
	}
}
