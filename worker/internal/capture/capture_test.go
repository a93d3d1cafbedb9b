package capture_test

import (
	"bytes"
	"crypto/sha256"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/airlock/airlock/internal/secrets"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/capture"
)

func TestOutputIsExactHoweverItIsCut(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for _, size := range []int{0, 1, 10922, 10923, 11000, 100_000} {
		path, want := filepath.Join(t.TempDir(), "log"), []byte(strings.Repeat("€", size))
		var live []byte
		out := capture.NewOutput(path, func(offset int64, data []byte) { live = append(live[:offset], data...) }, func() *secrets.Masker { return nil })
		for rest := want; len(rest) > 0; {
			n := min(len(rest), 1+random.IntN(40_000))
			if _, err := out.Write(rest[:n]); err != nil {
				t.Fatal(err)
			}
			if rest = rest[n:]; random.IntN(3) == 0 {
				out.Spill()
			}
		}
		s, err := out.Close(false)
		whole := s.Data
		if s.Omitted > 0 {
			whole, _ = os.ReadFile(path)
		}
		kept := int64(3 * bytes.Count(s.Data, []byte("€")))
		if err != nil || !bytes.Equal(whole, want) || !bytes.Equal(live, want) || !utf8.Valid(s.Data) || kept+s.Omitted != s.Size {
			t.Errorf("size %d: %v; %d kept, %d left out, %d in the log", size, err, kept, s.Omitted, len(whole))
		}
	}
}

func TestRedactedOutputSaysSo(t *testing.T) {
	for said, want := range map[string]bool{"password=hunter2hunter2\n": true, "**bold**\n": false} {
		out := capture.NewOutput(filepath.Join(t.TempDir(), "log"), nil, func() *secrets.Masker { return nil })
		_, _ = out.Write([]byte(said))
		if s, err := out.Close(true); err != nil || s.Masked != want || (string(s.Data) != said) != want {
			t.Errorf("%q: %+v, %v", said, s, err)
		}
	}
}

func TestAFloodCannotHideABlockedAttempt(t *testing.T) {
	var activity capture.Activity
	taken, target := 0, strings.Repeat("x", 4000)
	for range 10_000 {
		activity.Add(&pb.Activity{Target: target})
		activity.Flush(func(index int, batch []*pb.Activity) int {
			if index != taken {
				t.Fatalf("batch at %d after %d", index, taken)
			}
			taken += len(batch)
			return len(batch)
		})
	}
	activity.Add(&pb.Activity{Target: "secret", Blocked: true})
	events, recorded, dropped := activity.Close()
	if dropped == 0 || int64(taken)+dropped != 10_000 || len(events) > 1000 || !events[recorded].Blocked {
		t.Errorf("%d taken, %d dropped, %d kept", taken, dropped, len(events))
	}
}

func TestABlockedFloodCannotHideADeniedRead(t *testing.T) {
	var activity capture.Activity
	open := func(target, rule string) {
		activity.Add(&pb.Activity{Kind: "open", Layer: pb.LayerFilesystem, Blocked: true, Target: target, Detail: rule})
		activity.Flush(func(_ int, batch []*pb.Activity) int { return len(batch) })
	}
	long := strings.Repeat("x", 4000)
	for i := range 10_000 {
		open(strconv.Itoa(i)+long, "not readable")
		open("/w/d/same", "deny /w/d")
	}
	open("/w/.env", "deny /w/.env")
	open("/w/d/other", "deny /w/d")
	events, _, dropped := activity.Close()
	if dropped == 0 || len(events) > 2000 {
		t.Errorf("%d dropped, %d kept", dropped, len(events))
	}
	for _, target := range []string{"/w/.env", "/w/d/other"} {
		if !slices.ContainsFunc(events, func(a *pb.Activity) bool { return a.Target == target }) {
			t.Errorf("the checks do not get %s", target)
		}
	}
}

func TestWhatBecomesASecretLaterIsMaskedInTheResultAndTheLog(t *testing.T) {
	for _, padding := range []string{"", strings.Repeat("padding\n", 10_000)} {
		var masker *secrets.Masker
		path := filepath.Join(t.TempDir(), "log")
		out := capture.NewOutput(path, nil, func() *secrets.Masker { return masker })
		_, errWrite := out.Write([]byte(padding + "hunter22\n" + padding))
		masker = secrets.NewMasker([]secrets.Value{{Text: "hunter22"}})
		s, err := out.Close(false)
		whole, want := s.Data, padding+"********\n"+padding
		if s.Omitted > 0 {
			whole, _ = os.ReadFile(path)
		}
		if sum := sha256.Sum256([]byte(want)); errWrite != nil || err != nil || string(whole) != want || !s.Masked || !bytes.Equal(s.SHA256, sum[:]) {
			t.Errorf("after %d bytes: %v, %v, masked %v", len(padding), errWrite, err, s.Masked)
		}
	}
}

func TestALineThatMayBeWrappedComesWithoutMoreOutput(t *testing.T) {
	masker, live := secrets.NewMasker([]secrets.Value{{Text: "database123"}}), make(chan string, 2)
	out := capture.NewOutput(filepath.Join(t.TempDir(), "log"), func(_ int64, data []byte) { live <- string(data) }, func() *secrets.Masker { return masker })
	if _, err := out.Write([]byte("waiting for the database\n")); err != nil {
		t.Fatal(err)
	}
	if got := <-live + <-live; got != "waiting for the database\n" {
		t.Errorf("%q", got)
	}
}
