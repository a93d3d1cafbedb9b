//go:build linux

package worker

import (
	"math"
	"testing"
)

func TestRunsSideBySideShareTheDay(t *testing.T) {
	shared, passed := &day{}, 0
	for range 4 {
		m := &meter{day: shared, limit: math.Inf(1), ceiling: 1}
		if m.charge(0, 0.9) == nil {
			passed++
		}
	}
	if passed != 1 {
		t.Errorf("%d calls at 0.9 fit a budget of 1", passed)
	}
}
