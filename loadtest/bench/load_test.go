//go:build linux

package main

import (
	"errors"
	"testing"
	"time"

	"github.com/airlock/airlock/internal/script"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func TestPercentile(t *testing.T) {
	for p, want := range map[float64]float64{0: 1, 50: 2, 75: 3, 99: 40} {
		if got := percentile([]float64{40, 1, 3, 2}, p); got != want {
			t.Errorf("p%g is %g, want %g", p, got, want)
		}
	}
}

func TestAWrongReplyFailsTheCase(t *testing.T) {
	wrong := errors.New("wrong")
	bad := subject{do: func() (*pb.Result, error) { return nil, wrong }}
	for mode, run := range map[string]func(){
		"withPauses": func() { withPauses(t.Context(), 1, 1, 0, bad) },
		"open":       func() { openLoop(t.Context(), 1000, 50*time.Millisecond, bad).print() },
		"closed":     func() { s, _ := closedLoop(t.Context(), 50*time.Millisecond, bad); s.print() },
	} {
		if err := script.Try(run); !errors.Is(err, wrong) {
			t.Errorf("%s: %v", mode, err)
		}
	}
}
