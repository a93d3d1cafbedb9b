//go:build linux

package worker

import (
	"cmp"
	"io"
	"sync"
	"time"

	"github.com/airlock/airlock/internal/secrets"
	"github.com/airlock/airlock/worker/internal/secretfiles"
)

// Looking at the files takes a twentieth of the time, with pauses within these bounds.
const shortestPause, longestPause = 10 * time.Millisecond, 2 * time.Second

// masking is a run's masker, which follows the files while the run lasts. The zero value masks nothing.
type masking struct {
	search func() knownSecrets
	made   *secretfiles.Made
	// kill ends the command once there is more than can be masked.
	kill func()

	mu  sync.Mutex
	due time.Time
	// both joins the masker of the last search to that of made.
	found, ofMade, both *secrets.Masker
	err                 error
}

// state returns the masker. With an error it lacks some values, from then on, and the command is being ended.
func (m *masking) state() (*secrets.Masker, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.search == nil || m.err != nil {
		return m.both, m.err
	}
	found := m.found
	if began := time.Now(); began.After(m.due) {
		known := m.search()
		if m.err = known.err; m.err == nil {
			found = secretFiles.Masker(known.values)
		}
		m.due = time.Now().Add(min(max(20*time.Since(began), shortestPause), longestPause))
	}
	ofMade, err := m.made.Masker()
	if err != nil {
		m.err = cmp.Or(m.err, tooManySecrets("it wrote", err))
	}
	if found != m.found || ofMade != m.ofMade {
		m.found, m.ofMade, m.both = found, ofMade, found.With(ofMade)
	}
	if m.err != nil {
		m.kill()
	}
	return m.both, m.err
}

// expire makes the next use search the files again.
func (m *masking) expire() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.due = time.Time{}
}

func (m *masking) current() *secrets.Masker {
	masker, _ := m.state() // guard and account see to that
	return masker
}

func (m *masking) text(s string) string { return m.current().Text(s) }

// guard drops the output that could not be masked.
func (m *masking) guard(out io.Writer) io.Writer {
	return writerFunc(func(p []byte) (int, error) {
		if _, overwhelmed := m.state(); overwhelmed == nil {
			return out.Write(p)
		}
		return len(p), nil
	})
}
