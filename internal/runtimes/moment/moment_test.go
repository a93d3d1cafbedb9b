package moment

import "testing"

func TestNothingOutlastsItsMoment(t *testing.T) {
	var stamp Stamp
	if Keep(0, func() { t.Error("something was kept before the first moment") }, nil); stamp.In(0) {
		t.Error("a stamp holds before the first moment")
	}
	End()
	now, released := Now(), make(chan struct{})
	stamp.Store(now)
	held := false
	if Keep(now, func() { held = true }, func() { close(released) }); held {
		<-released // by the clock
	}
	if stamp.In(Now()) {
		t.Error("a stamp holds in a later moment")
	}
	Keep(now, func() { t.Error("something was kept for a moment that has ended") }, nil)
}
