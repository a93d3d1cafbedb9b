package console

import (
	"sync"
	"time"
)

// Failed logins that one window allows. The first bound is by name too, so that
// behind a proxy, where all share an address, one person's typing locks out nobody else.
const (
	failuresPerName    = 5
	failuresPerAddress = 100
	failureWindow      = time.Minute
	maxCounters        = 100_000
)

type attempter struct {
	address, name string
	anyName       bool
}

// throttle counts failed logins in fixed windows. Each window starts with an empty table, which bounds its size.
type throttle struct {
	mu     sync.Mutex
	ends   time.Time
	counts map[attempter]int
}

// charge counts a login as failed before it is tried, so that parallel guesses
// count too; forgive takes that back. Past a bound it returns only a wait.
func (t *throttle) charge(address, name string, now time.Time) (forgive func(), wait time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !now.Before(t.ends) {
		t.ends, t.counts = now.Add(failureWindow), map[attempter]int{}
	}
	counts, one, all := t.counts, attempter{address: address, name: name}, attempter{address: address, anyName: true}
	if counts[one] >= failuresPerName || counts[all] >= failuresPerAddress || len(counts) >= maxCounters {
		return nil, t.ends.Sub(now)
	}
	counts[one]++
	counts[all]++
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		counts[one]--
		counts[all]--
	}, 0
}
