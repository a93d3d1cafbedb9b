package session

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/worker/internal/changeset"
)

// Link is one job of a chain, and its change set.
type Link struct {
	Job string `json:"job"`
	Set string `json:"set"`
}

// Lookup returns a job as the event log has it, or nil if it has none.
type Lookup func(id string) (*record.Job, error)

// Prune drops the links whose changes were applied or discarded, and returns
// those that are held, in order. A link whose run is still being checked stays
// in the chain but is not returned.
func (st *State) Prune(lookup Lookup) (held []Link, err error) {
	var kept []Link
	discarded := map[string]bool{}
	for _, link := range st.Chain {
		j, err := lookup(link.Job)
		switch {
		case err != nil:
			return nil, err
		case job.PhaseOf(j) == job.Running && j.Run() == link.Set:
			kept = append(kept, link)
		case job.Pending(j) && j.ChangeSet == link.Set && !discarded[j.After]:
			kept, held = append(kept, link), append(held, link)
		case j.GetAppliedAt() == nil:
			discarded[link.Job] = true
		}
	}
	st.Chain = kept
	return held, nil
}

var bootID = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // without one, a delta is trusted after a restart
	return strings.TrimSpace(string(id))
})

// Sets names the links' change sets.
func Sets(links []Link) []string {
	names := make([]string, len(links))
	for i, link := range links {
		names[i] = link.Set
	}
	return names
}

func (s Session) delta(n int) string { return filepath.Join(s.dir, fmt.Sprint("layer-", n)) }

// Flatten makes the shared delta show the held links, and returns its
// directory, or "" if there are none. A chain that only grew costs its new sets.
// Call it within Update.
func (s Session) Flatten(store *changeset.Store, st *State, held []Link) (string, error) {
	want, have := Sets(held), st.Stacked
	grew := len(have) > 0 && st.Boot == bootID() && len(have) <= len(want) && slices.Equal(have, want[:len(have)])
	switch {
	case len(want) == 0 && len(have) == 0:
		return "", nil
	case grew && len(want) == len(have):
		return s.delta(st.Delta), nil
	}
	// If what follows is cut off, the stored state must not vouch for the delta.
	st.Stacked = nil
	err := s.write(*st, nil)
	if err == nil && !grew {
		if err = changeset.RemoveAll(s.delta(st.Delta)); len(want) == 0 {
			return "", err
		}
		st.Delta++ // under a new name, no sandbox has it mounted ahead
		have, err = nil, errors.Join(err, changeset.RemoveAll(s.delta(st.Delta)))
	}
	for _, name := range want[min(len(have), len(want)):] {
		if err == nil {
			err = store.Stack(s.delta(st.Delta), name)
		}
	}
	if err != nil {
		return "", fmt.Errorf("lay the session's held changes over its files: %w", err)
	}
	st.Stacked, st.Boot = want, bootID()
	return s.delta(st.Delta), nil
}

// GiveUpDelta leaves the shared delta to the job that has it mounted, which must remove it. Flatten makes another.
func (st *State) GiveUpDelta() { st.Stacked, st.Delta = nil, st.Delta+1 }

// DeltaFor returns the place for a delta that only one run uses.
func (s Session) DeltaFor(run string) string { return filepath.Join(s.dir, "layer-"+run) }

// Snapshot makes a delta for one run alone, which the caller removes. It returns "" if nothing is held.
func (s Session) Snapshot(store *changeset.Store, run string, held []Link) (string, error) {
	if len(held) == 0 {
		return "", nil
	}
	dir := s.DeltaFor(run)
	return dir, store.Restack(dir, Sets(held)...)
}
