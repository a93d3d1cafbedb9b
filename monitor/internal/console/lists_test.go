package console

import (
	"fmt"
	"testing"
	"time"

	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func TestInboxFiltersAndSortsBeforeItCuts(t *testing.T) {
	var waiting []*pb.Result
	for i := range waitingListed + 100 {
		waiting = append(waiting, &pb.Result{Id: fmt.Sprintf("J%04d", i), Tier: pb.TierHigh, Approval: &pb.Approval{}})
	}
	waiting[0].Approval.Approvers = []string{"ada"}
	late := waiting[waitingListed+50]
	late.Tier, late.Reason = pb.TierCritical, "Drop the Tables"
	for _, test := range []struct {
		text, order, first string
		unlisted           int
	}{
		{"", "", "J0001", 100}, {"", "worst", late.Id, 100}, {"", "newest", "J0599", 100}, {"tables DROP", "", late.Id, 0}, {"j0000", "", "J0000", 0},
	} {
		box := newInbox(waiting, "ada", test.text, test.order, "J0550")
		if first := box.Items[0].Job.Id; first != test.first || box.Unlisted != test.unlisted || box.Mine != len(waiting)-1 || box.Critical != 1 || box.Open == nil {
			t.Errorf("%+v: %s is first, with %d unlisted, %d waiting and %d critical", test, first, box.Unlisted, box.Mine, box.Critical)
		}
	}
}

func TestColumnsFollowTheLocalClock(t *testing.T) {
	for _, name := range []string{"America/New_York", "Asia/Kathmandu", "Pacific/Auckland"} {
		zone, err := time.LoadLocation(name)
		if err != nil {
			t.Fatal(err)
		}
		now := time.Date(2025, 11, 3, 0, 20, 7, 0, zone) // New York's clocks went back the day before
		for label, s := range spans {
			edges := s.edges(now)
			for i, edge := range edges {
				at := time.Unix(edge, 0).In(zone)
				if (at.Hour()*3600+at.Minute()*60+at.Second())%int(s.step.Seconds()) != 0 || i > 0 && edge <= edges[i-1] {
					t.Errorf("%s, %s: column %d starts at %s", name, label, i, at)
				}
			}
			if age := now.Sub(time.Unix(edges[len(edges)-1], 0)); age < 0 || age >= s.step {
				t.Errorf("%s, %s: the last column started %s ago", name, label, age)
			}
		}
	}
}
