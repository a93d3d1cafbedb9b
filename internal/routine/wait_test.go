package routine

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestPoll(t *testing.T) {
	// A look takes 2 s. The first begins at 10 s, and each other 5 s after the last has ended.
	for stopAt, want := range map[time.Duration]int{9 * time.Second: 0, 11 * time.Second: 1, 16 * time.Second: 1, 25 * time.Second: 3} {
		synctest.Test(t, func(t *testing.T) {
			looks := 0
			stop := Poll(10*time.Second, func() time.Duration {
				time.Sleep(2 * time.Second)
				looks++
				return 5 * time.Second
			})
			time.Sleep(stopAt)
			stop()
			atStop := looks
			stop()
			time.Sleep(time.Minute)
			if atStop != want || looks != want {
				t.Errorf("stopped at %s: %d looks then and %d later, want %d", stopAt, atStop, looks, want)
			}
		})
	}
}
