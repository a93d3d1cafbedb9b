package text

import (
	"strings"
	"testing"
	"time"
)

// thursday is noon, two hours east of UTC.
var thursday = time.Date(2026, 1, 15, 12, 0, 0, 0, time.FixedZone("", 2*3600))

func local(t time.Time) string {
	return t.In(thursday.Location()).Format("01-02 15:04:05.999999")
}

func TestTimesAsPeopleTypeThem(t *testing.T) {
	for value, want := range map[string]string{
		"now": "01-15 12:00:00", "today": "01-15 00:00:00", " Yesterday ": "01-14 00:00:00", "mon": "01-12 00:00:00", "thursday": "01-15 00:00:00",
		"9:30": "01-15 09:30:00", "14:00": "01-14 14:00:00", "2pm": "01-14 14:00:00", "12:15 AM": "01-15 00:15:00", "09:00 UTC": "01-15 11:00:00",
		"today 14:00": "01-15 14:00:00", "yesterday at 9am": "01-14 09:00:00", "sat 9:30": "01-10 09:30:00",
		"90m": "01-15 10:30:00", "7d": "01-08 12:00:00", "1w": "01-08 12:00:00", "1d12h": "01-14 00:00:00", "2 hours ago": "01-15 10:00:00",
		"2026-01-02": "01-02 00:00:00", "2026-01-02 03:04": "01-02 03:04:00", "2026-01-02T03:04:05": "01-02 03:04:05",
		"2026-01-02T03:04:05.000006Z": "01-02 05:04:05.000006", "2026-01-02T03:04:05-01:00": "01-02 06:04:05",
	} {
		if got, err := ParseTime(value, thursday); err != nil || local(got) != want {
			t.Errorf("%q: want %s, got %s, %v", value, want, local(got), err)
		}
	}
	for _, value := range []string{"lately", "14", "25:00", "13pm", "-1h", "3 months", "ago", "2026-02-30", "1969-01-01", "9999-01-01", "soon 14:00"} {
		if got, err := ParseTime(value, thursday); err == nil || !strings.Contains(err.Error(), value) {
			t.Errorf("%q gave %s, %v", value, got, err)
		}
	}
}

func TestATimeOfDayEndsASpanAfterItsStart(t *testing.T) {
	for _, c := range [][3]string{
		{"9:00", "18:00", "01-15 18:00:00"}, {"14:00", "15:00", "01-14 15:00:00"}, {"monday 23:00", "1:00", "01-13 01:00:00"},
		{"7d", "14:00", "01-15 14:00:00"}, {"", "14:00", "01-15 14:00:00"}, {"11:00", "10:00", "01-15 10:00:00"},
	} {
		if _, to, err := ParseSpan(c[0], c[1], thursday); err != nil || local(to) != c[2] {
			t.Errorf("%q gave %s, %v", c, local(to), err)
		}
	}
}
