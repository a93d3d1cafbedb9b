//go:build linux

package worker

import (
	"math"
	"testing"
)

func TestRunsSideBySideShareTheDay(t *testing.T) {
	day, passed := &purse{}, 0
	for range 4 {
		m := &meter{purse: day, limit: math.Inf(1), ceiling: 1}
		if m.charge(0, 0.9) == nil {
			passed++
		}
	}
	if passed != 1 {
		t.Errorf("%d calls at 0.9 fit a budget of 1", passed)
	}
}
