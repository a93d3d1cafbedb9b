package text

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// TimeForms shows people what ParseTime reads.
const TimeForms = "14:00, today, yesterday, 'monday 9:30', 90m, 7d, 2026-01-31, RFC 3339 or all"

var (
	agePattern   = Pattern(`^(?:(\d{1,6}(?:\.\d+)?) ?([a-z]+) ?)`)
	clockPattern = Pattern(`^(?:(.*?)(?: at | |t))?(\d{1,2})(?::(\d\d)(?::(\d\d)(\.\d{1,9})?)?)? ?([ap]m)?$`)
	zonePattern  = Pattern(`^(.*\d:\d\d(?:\.\d+)?) ?(z|utc|[+-]\d\d:?\d\d)$`)
)

var ageUnits = map[string]time.Duration{
	"ms": time.Millisecond, "s": time.Second, "sec": time.Second, "second": time.Second, "m": time.Minute, "min": time.Minute, "minute": time.Minute,
	"h": time.Hour, "hr": time.Hour, "hour": time.Hour, "d": 24 * time.Hour, "day": 24 * time.Hour, "w": 7 * 24 * time.Hour, "week": 7 * 24 * time.Hour,
}

// ParseTime reads a time as people type it: an age, or a day, a time of day or both, in now's zone unless it names one.
// A weekday or a time of day alone is the latest one that has begun. "" and "all" give the zero time.
func ParseTime(value string, now time.Time) (time.Time, error) {
	t, _, err := parseTime(value, now, now)
	return t, err
}

// ParseSpan reads both ends of a span. An end that is only a time of day is the first one after a start that has a time
// of day too, as in "yesterday 14:00" to "15:00", and otherwise today's. It may lie before the start.
func ParseSpan(since, until string, now time.Time) (from, to time.Time, err error) {
	from, clocked, err := parseTime(since, now, now)
	if err != nil {
		return from, to, err
	}
	latest := midnight(now).AddDate(0, 0, 1).Add(-1)
	if next := from.AddDate(0, 0, 1); clocked && next.Before(latest) {
		latest = next
	}
	to, _, err = parseTime(until, now, latest)
	return from, to, err
}

// parseTime takes a time of day alone for the last one up to latest. clocked reports whether the value has a time of day.
func parseTime(value string, now, latest time.Time) (t time.Time, clocked bool, err error) {
	s := strings.Join(strings.Fields(strings.ToLower(value)), " ")
	switch s {
	case "", "all":
		return t, false, nil
	case "now":
		return now, false, nil
	}
	if age, ok := parseAge(s); ok {
		return now.Add(-age), false, nil
	}
	t, ok := parseDay(s, now)
	if clocked = !ok; clocked {
		t, ok = parseClock(s, now, latest)
	}
	if !ok || t.Year() < 1970 || t.Year() >= 2200 {
		return time.Time{}, false, fmt.Errorf("%.40q is not a time from 1970 to 2199; use one such as %s", value, TimeForms)
	}
	return t, clocked, nil
}

func parseAge(s string) (time.Duration, bool) {
	if d, err := ParseDuration(s); err == nil {
		return d, true
	}
	var age float64
	for s = strings.TrimSuffix(s, " ago"); s != ""; {
		m := agePattern().FindStringSubmatch(s)
		if m == nil {
			return 0, false
		}
		unit, known := ageUnits[m[2]]
		if !known {
			unit, known = ageUnits[strings.TrimSuffix(m[2], "s")]
		}
		part, ok := ParseAmount(m[1], float64(unit))
		if age += part; !known || !ok || age > 1<<62 {
			return 0, false
		}
		s = s[len(m[0]):]
	}
	return time.Duration(age), true
}

func midnight(t time.Time) time.Time {
	return time.Date(t.Year(), t.Month(), t.Day(), 0, 0, 0, 0, t.Location())
}

func parseDay(s string, now time.Time) (time.Time, bool) {
	for back := range 7 {
		day := midnight(now.AddDate(0, 0, -back))
		weekday := strings.ToLower(day.Weekday().String())
		if s == weekday || s == weekday[:3] || back == 0 && s == "today" || back == 1 && s == "yesterday" {
			return day, true
		}
	}
	day, err := time.ParseInLocation("2006-1-2", s, now.Location())
	return day, err == nil
}

func parseClock(s string, now, latest time.Time) (time.Time, bool) {
	if m := zonePattern().FindStringSubmatch(s); m != nil {
		zone := time.UTC
		if m[2] != "z" && m[2] != "utc" {
			offset, err := time.Parse("-0700", strings.ReplaceAll(m[2], ":", ""))
			if err != nil {
				return time.Time{}, false
			}
			_, seconds := offset.Zone()
			zone = time.FixedZone("", seconds)
		}
		s, now = m[1], now.In(zone)
	}
	m := clockPattern().FindStringSubmatch(s)
	if m == nil || m[3] == "" && m[6] == "" { // a bare number could mean anything
		return time.Time{}, false
	}
	number := func(digits string) int {
		n, _ := strconv.Atoi(digits) // a part that was left out is zero
		return n
	}
	hour, minute, second := number(m[2]), number(m[3]), number(m[4])
	if hour > 23 || minute > 59 || second > 59 || m[6] != "" && (hour < 1 || hour > 12) {
		return time.Time{}, false
	}
	if m[6] != "" {
		hour = hour%12 + map[string]int{"pm": 12}[m[6]]
	}
	on := func(day time.Time) time.Time {
		nanos := number((strings.TrimPrefix(m[5], ".") + "000000000")[:9])
		return time.Date(day.Year(), day.Month(), day.Day(), hour, minute, second, nanos, now.Location())
	}
	if m[1] != "" {
		day, ok := parseDay(m[1], now)
		return on(day), ok
	}
	day := latest.In(now.Location())
	if on(day).After(latest) {
		day = day.AddDate(0, 0, -1)
	}
	return on(day), true
}
