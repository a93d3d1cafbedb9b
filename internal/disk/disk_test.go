package disk

import (
	"os"
	"path/filepath"
	"testing"
)

const mib = 1 << 20

func TestTheReserveScalesWithTheDisk(t *testing.T) {
	for _, c := range []struct {
		space       Space
		room, limit int64
		full        bool
	}{
		{Space{150 * mib, 140 * mib}, 110 * mib, 64 * mib, false},
		{Space{150 * mib, 20 * mib}, -10 * mib, mib, false},
		{Space{150 * mib, 14 * mib}, -16 * mib, mib, true},
		{Space{1 << 40, 1024 * mib}, 512 * mib, 512 * mib, false},
		{Space{1 << 40, 0}, -512 * mib, mib, true},
	} {
		if s := c.space; s.Room() != c.room || s.JobLimit() != c.limit || s.Full() != c.full {
			t.Errorf("%v: room %d, limit %d, full %v", s, s.Room(), s.JobLimit(), s.Full())
		}
	}
}

func TestLargeWritersEndFirstAndSmallOnesNever(t *testing.T) {
	for _, c := range []struct {
		free, held int64
		want       bool
	}{{31, 100, false}, {29, 100, true}, {29, 5, false}, {10, 5, true}, {0, 1, false}} {
		if got := (Space{150 * mib, c.free * mib}).Crowds(c.held * mib); got != c.want {
			t.Errorf("%+v: %v", c, got)
		}
	}
}

func TestCheckWritesAndLeavesNothing(t *testing.T) {
	dir := t.TempDir()
	if err := Check(dir); err != nil {
		t.Fatal(err)
	}
	if left, err := os.ReadDir(dir); len(left) > 0 || err != nil {
		t.Errorf("%v, %v", left, err)
	}
	if Check(filepath.Join(dir, "missing")) == nil {
		t.Error("a missing directory passed")
	}
}
