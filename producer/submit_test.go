package producer

import (
	"testing"
	"time"
)

func TestASubmissionWaitsOnlyForEarlierOnesThatAreStillThere(t *testing.T) {
	now := time.Now()
	for name, c := range map[string]struct {
		sequence uint64
		due      time.Duration // of submission 5
		taken    bool
		want     time.Duration
		kept     bool
	}{
		"until the earlier one is due": {6, 300 * time.Millisecond, false, 300 * time.Millisecond, true},
		"it is on its way":             {6, -time.Second, false, 20 * time.Millisecond, true},
		"another producer took it":     {6, -time.Second, true, 0, false},
		"long overdue":                 {6, -2 * ackWait, false, 0, false},
		"it is the earlier one":        {4, time.Second, false, 0, true},
		"it is that one":               {5, time.Second, false, 0, false},
	} {
		d := deferrals{"a": {5: now.Add(c.due)}, "other": {1: now.Add(time.Hour)}}
		if got := d.behind("a", c.sequence, now, func(uint64) bool { return c.taken }); got != c.want || (d["a"] != nil) != c.kept {
			t.Errorf("%s: waits %s, and leaves %v", name, got, d)
		}
	}
}
