package joblog

import (
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/airlock/airlock/internal/record"
)

func TestAFloodIsCountedInFewEvents(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		events, counts := 0, map[string]uint64{}
		c := &counter{window: countWindow, open: map[string]map[countKey]*repeats{}, record: func(a *record.Admin) {
			mu.Lock()
			defer mu.Unlock()
			events++
			counts[a.Subject] += max(a.Count, 1)
		}}
		const tries = 2500
		for i := range tries {
			c.count(&record.Admin{Action: record.LoginFailed, Actor: fmt.Sprint("host", i), Subject: fmt.Sprint("guess", i)}, "")
			c.count(&record.Admin{Action: record.LoginFailed, Actor: fmt.Sprint("host", i), Subject: "alice"}, "alice")
			time.Sleep(10 * time.Millisecond)
		}
		c.close()
		var total uint64
		for _, n := range counts {
			total += n
		}
		if total != 2*tries || counts["alice"] != tries || counts["guess0"] != 1 || events > 4*(maxCounted+2) {
			t.Errorf("%d events count %v", events, counts)
		}
	})
}
