package e2e_test

import (
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/testkit"
	"github.com/airlock/airlock/internal/testkit/rig"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func TestAStandardModelPicksTheLane(t *testing.T) {
	r := rig.Start(t)
	a := r.Agent(t, "", nil)
	var loaded struct {
		Model     string
		Producers int
	}
	// It is far larger than one NATS message.
	r.Must(t, "model", "load", testkit.TextModel{Ballast: 20 << 20}.Write(t), "--json").JSON(t, &loaded)
	if loaded.Producers != 1 {
		t.Errorf("%d producers confirmed it", loaded.Producers)
	}
	for command, want := range map[string]string{
		"echo a": pb.LaneNamespace,
		"echo " + strings.Repeat("a ", 2000) + "boom": pb.LaneGVisor,
		"x=echo; $x$y a": pb.LaneGVisor,
	} {
		if job := a.Sh(t, command); job.Lane != want || job.Verdict.Model != loaded.Model {
			t.Errorf("%.20q ran in the lane %s (%s) by the model %s; want %s by %s", command, job.Lane, job.LaneReason, job.Verdict.Model, want, loaded.Model)
		}
	}
}
