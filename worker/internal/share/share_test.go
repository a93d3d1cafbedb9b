//go:build linux

package share

import (
	"slices"
	"testing"
	"time"
)

func TestSurplusIsTheOldestThatNobodyNeedsAndSessionsLast(t *testing.T) {
	remove := func() error { return nil }
	items := []Item{
		{Bytes: 1, Used: time.Unix(4, 0), Remove: remove},
		{Bytes: 2, Used: time.Unix(1, 0), Remove: remove, Session: true},
		{Bytes: 4, Used: time.Unix(2, 0)},
		{Bytes: 8, Used: time.Unix(3, 0), Remove: remove},
	}
	for target, want := range map[int64][]int64{15: nil, 14: {8}, 6: {8, 1}, 0: {8, 1, 2}} {
		surplus, rest := Surplus(items, target)
		var got []int64
		for _, item := range surplus {
			got, rest = append(got, item.Bytes), rest+item.Bytes
		}
		if !slices.Equal(got, want) || rest != 15 {
			t.Errorf("down to %d: removes %v of %d", target, got, rest)
		}
	}
}

func TestBoundLeavesOthersHalfOfASmallDisk(t *testing.T) {
	const mib = 1 << 20
	for _, c := range [][4]int64{{100, 0, 1000, 100}, {100, 0, 80, 40}, {100, 30, 50, 40}, {100, 0, -20, 8}, {2, 0, -20, 2}} {
		if got := Bound(c[0]*mib, c[1]*mib, c[2]*mib); got != c[3]*mib {
			t.Errorf("%v: %d", c, got/mib)
		}
	}
}

func TestTheEstimateGrowsUntilTheFilesAreMeasured(t *testing.T) {
	ledger := Of(t.TempDir(), "bot")
	if err := ledger.Add(t.Context(), "first", 5); err != nil {
		t.Fatal(err)
	}
	if _, known := ledger.Estimate(); known {
		t.Fatal("it is known before anything was measured")
	}
	list := func() []Item { return []Item{{Bytes: 3}, {Bytes: 4, Remove: func() error { return nil }}} }
	if before, after, err := ledger.Trim(t.Context(), list, func(kept int64) int64 { return kept - 1 }); before != 7 || after != 3 || err != nil {
		t.Fatal(before, after, err)
	}
	if err := ledger.Add(t.Context(), "", 10); err != nil {
		t.Fatal(err)
	}
	if got, _ := ledger.Estimate(); got != 13 || !slices.Equal(ledger.Runs(), []string{"first"}) {
		t.Errorf("%d, %v", got, ledger.Runs())
	}
}

func TestVersion1Opens(t *testing.T) {
	ledger := Of("testdata/v1", "bot")
	if got, known := ledger.Estimate(); got != 40960 || !known || !slices.Equal(ledger.Runs(), []string{"01JB8Z3V5N6Q7R8S9T0V1W2X3Y-1"}) {
		t.Errorf("%d, %v, %v", got, known, ledger.Runs())
	}
}
