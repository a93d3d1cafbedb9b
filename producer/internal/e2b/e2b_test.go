package e2b

import (
	"bytes"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/airlock/airlock/internal/registry"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func TestPagesSurviveAnEndedSandbox(t *testing.T) {
	now := time.Now()
	var boxes []registry.FrontSession
	for i, id := range []string{"a", "b", "c", "d"} {
		boxes = append(boxes, registry.FrontSession{ID: id, StartedAt: now.Add(time.Duration(i/2) * time.Second), EndAt: now.Add(time.Hour)})
	}
	for order, want := range map[string]string{"asc": "abcd", "desc": "dcba"} {
		left, got, query := slices.Clone(boxes), "", url.Values{"order": {order}, "limit": {"1"}}
		for more := true; more; {
			l, err := parseListing(query)
			if err != nil {
				t.Fatal(err)
			}
			page, next := l.page(left, now)
			got, more = got+page[0].ID, next != ""
			left = slices.DeleteFunc(left, func(box registry.FrontSession) bool { return box.ID == page[0].ID })
			query.Set("nextToken", next)
		}
		if got != want {
			t.Errorf("%s: got %s, want %s", order, got, want)
		}
	}
}

func TestListFilters(t *testing.T) {
	box := registry.FrontSession{Image: "py", StartedAt: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), Metadata: map[string]string{"a": "1"}}
	for query, want := range map[string]string{
		"state=running,paused&template=py&metadata=a%3D1&startedAfter=2030-01-01T00:00:00Z": "shown",
		"state=paused": "hidden", "template=base": "hidden", "metadata=b%3D": "hidden", "startedAfter=2030-01-01T00:00:01Z": "hidden",
		"limit=0": "refused", "limit=101": "refused", "order=up": "refused", "state=gone": "refused", "nextToken=x": "refused", "startedAfter=soon": "refused",
	} {
		values, _ := url.ParseQuery(query)
		got := "hidden"
		if l, err := parseListing(values); err != nil {
			got = "refused"
		} else if l.matches(box) {
			got = "shown"
		}
		if got != want {
			t.Errorf("%s: %s, want %s", query, got, want)
		}
	}
}

func TestChanges(t *testing.T) {
	file := func(size int64, mode uint32) registry.Look {
		return registry.Look{Kind: pb.KindFile, Size: size, Mode: mode}
	}
	before := map[string]registry.Look{"d": {Kind: pb.KindDirectory}, "gone": file(1, 0), "grown": file(2, 0), "mode": file(3, 0), "old": file(4, 0), "same": file(5, 0)}
	after := map[string]registry.Look{"d": {Kind: pb.KindDirectory, Modified: 1}, "fresh": file(6, 0), "grown": file(7, 0), "mode": file(3, 1), "new": file(4, 0), "same": file(5, 0)}
	var got []string
	for _, e := range changes(before, after) {
		got = append(got, strings.TrimPrefix(e.Type, "EVENT_TYPE_")+" "+e.Name)
	}
	if want := []string{"RENAME old", "REMOVE gone", "CREATE fresh", "WRITE fresh", "WRITE grown", "CHMOD mode", "CREATE new"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestOnlyAJobThatRanToItsEndLooksSuccessful(t *testing.T) {
	for _, status := range []string{pb.StatusCanceled, pb.StatusLimitExceeded, pb.StatusInterrupted, pb.StatusDenied, pb.StatusFailed} {
		for _, code := range []*int32{nil, new(int32(0))} {
			if end, note, err := endingOf(&pb.Result{Status: status, ExitCode: code, Message: "why"}); err == nil && (end.ExitCode == 0 || note != "why") {
				t.Errorf("%s ends as %+v, with the note %q", status, end, note)
			}
		}
	}
}

func TestStatsKeepOddNames(t *testing.T) {
	files, err := parseStats("81a4 3 7 /a/./two\nlines x//\n41ed 0 7 /a/./d//\n")
	if err != nil || len(files) != 2 || files[0].Path != "/a/two\nlines x" || files[0].GetMode() != 0o644 || files[1].Kind != pb.KindDirectory {
		t.Errorf("got %v, %v", files, err)
	}
	if _, err := parseStats("hello"); err == nil {
		t.Error("it took what stat does not print")
	}
}

func TestAPortsBodyOfUnknownLengthIsBrokenOff(t *testing.T) {
	var sent bytes.Buffer
	answer := &http.Response{ContentLength: -1, Body: struct {
		io.ReadCloser
		io.Writer
	}{io.NopCloser(strings.NewReader("12345")), &sent}}
	if err := boundAnswer(answer, 4); err != nil {
		t.Fatal(err)
	}
	if got, err := io.ReadAll(answer.Body); err == nil || string(got) != "1234" {
		t.Errorf("read %q, %v", got, err)
	}
	_, first := answer.Body.(io.Writer).Write([]byte("abc"))
	if _, second := answer.Body.(io.Writer).Write([]byte("de")); first != nil || second == nil || sent.String() != "abc" {
		t.Errorf("sent %q: %v, %v", &sent, first, second)
	}
}
