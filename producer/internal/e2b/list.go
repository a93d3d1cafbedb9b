package e2b

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/airlock/airlock/internal/registry"
)

const maxPage = 100

// listing is a query for a page of sandboxes.
type listing struct {
	metadata map[string]string
	template string
	since    time.Time
	running  bool
	// direction is 1 for the oldest first, and -1 for the newest.
	direction int
	limit     int
	// after is the position of the last page's last sandbox, which may have ended since.
	after string
}

func positionOf(box registry.FrontSession) string {
	return fmt.Sprintf("%020d%s", box.StartedAt.UnixNano(), box.ID)
}

var position = regexp.MustCompile(`^(\d{20}\w+)?$`)

func parseListing(query url.Values) (l listing, err error) {
	l = listing{metadata: map[string]string{}, template: query.Get("template"), after: query.Get("nextToken")}
	if l.limit, err = strconv.Atoi(cmp.Or(query.Get("limit"), strconv.Itoa(maxPage))); err != nil || l.limit < 1 || l.limit > maxPage {
		return l, invalid("limit must be from 1 to %d", maxPage)
	}
	if l.direction = map[string]int{"": -1, "desc": -1, "asc": 1}[query.Get("order")]; l.direction == 0 {
		return l, invalid("order must be asc or desc")
	}
	if !position.MatchString(l.after) {
		return l, invalid("nextToken is not one that a list has returned")
	}
	if since := query.Get("startedAfter"); since != "" {
		if l.since, err = time.Parse(time.RFC3339, since); err != nil {
			return l, invalid("startedAfter is %.40q, which is not an RFC 3339 time", since)
		}
	}
	for state := range strings.SplitSeq(strings.Join(query["state"], ","), ",") {
		if state != "" && state != "running" && state != "paused" {
			return l, invalid("state is %.40q; use running or paused", state)
		}
		l.running = l.running || state != "paused"
	}
	pairs, err := url.ParseQuery(query.Get("metadata"))
	if err != nil {
		return l, invalid("metadata must have the form a=1&b=2")
	}
	for key := range pairs {
		l.metadata[unescape(key)] = unescape(pairs.Get(key))
	}
	return l, nil
}

// unescape takes off the extra escaping that clients give to metadata.
func unescape(s string) string {
	if plain, err := url.PathUnescape(s); err == nil {
		return plain
	}
	return s
}

func (l listing) matches(box registry.FrontSession) bool {
	for key, want := range l.metadata {
		if value, ok := box.Metadata[key]; !ok || value != want {
			return false
		}
	}
	return l.running && !box.StartedAt.Before(l.since) && (l.template == "" || l.template == templateOf(box)) &&
		(l.after == "" || strings.Compare(positionOf(box), l.after) == l.direction)
}

// page picks from live sandboxes, and returns the token for the next page if there is one.
func (l listing) page(boxes []registry.FrontSession, now time.Time) (page []registry.FrontSession, next string) {
	page = slices.DeleteFunc(slices.Clone(boxes), func(box registry.FrontSession) bool { return !box.Live(now) || !l.matches(box) })
	slices.SortFunc(page, func(a, b registry.FrontSession) int {
		return l.direction * strings.Compare(positionOf(a), positionOf(b))
	})
	if len(page) <= l.limit {
		return page, ""
	}
	return page[:l.limit], positionOf(page[l.limit-1])
}

func (f *front) list(w http.ResponseWriter, r *http.Request) error {
	c := callOf(r.Context())
	l, err := parseListing(r.URL.Query())
	if err != nil {
		return err
	}
	boxes, err := f.sandboxes(r.Context(), c.account.Name)
	if err != nil {
		return err
	}
	page, next := l.page(boxes, time.Now())
	if next != "" {
		w.Header().Set("X-Next-Token", next)
	}
	shown := make([]description, len(page))
	for i, box := range page {
		shown[i] = f.describe(r, box)
	}
	return reply(w, http.StatusOK, shown)
}
