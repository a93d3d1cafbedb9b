package moment

import "testing"

func TestNothingOutlastsItsMoment(t *testing.T) {
	var stamp Stamp
	Keep(0, func() { t.Error("something was kept before the first moment") }, nil)
	if stamp.In(0) {
		t.Error("a stamp holds before the first moment")
	}
	End()
	now, released := Now(), make(chan struct{})
	stamp.Store(now)
	held := false
	Keep(now, func() { held = true }, func() { close(released) })
	if held {
		<-released // by the clock
	}
	if stamp.In(Now()) {
		t.Error("a stamp holds in a later moment")
	}
	Keep(now, func() { t.Error("something was kept for a moment that has ended") }, nil)
}
