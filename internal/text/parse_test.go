package text

import (
	"testing"
	"time"
)

func TestParseSizesAndDurations(t *testing.T) {
	const refused = -1
	for s, want := range map[string]int64{
		"0": 0, "12b": 12, "1.5 kB": 1500, "2M": 2e6, "2Mi": 2 << 20, "512MiB": 512 << 20,
		"": refused, "-1": refused, "1ib": refused, "1bb": refused, "nan": refused, "9e9TiB": refused,
	} {
		if got, err := ParseSize(s); (err != nil) != (want == refused) || err == nil && got != want {
			t.Errorf("size %q: %d, %v", s, got, err)
		}
	}
	for s, want := range map[string]time.Duration{
		"0s": 0, "1h30m": 90 * time.Minute, "1.5d": 36 * time.Hour, "5": refused, "-1s": refused, "-1d": refused, "1e9d": refused,
	} {
		if got, err := ParseDuration(s); (err != nil) != (want == refused) || err == nil && got != want {
			t.Errorf("duration %q: %s, %v", s, got, err)
		}
	}
}
