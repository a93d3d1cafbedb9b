package text

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

// ParseDuration reads a duration of zero or more, such as "30s", "1h30m" or "7d".
func ParseDuration(s string) (time.Duration, error) {
	if days, ok := strings.CutSuffix(s, "d"); ok {
		if n, ok := ParseAmount(days, float64(24*time.Hour)); ok {
			return time.Duration(n), nil
		}
	} else if d, err := time.ParseDuration(s); err == nil && d >= 0 {
		return d, nil
	}
	return 0, fmt.Errorf("%q is not a duration such as 30s, 10m, 24h or 7d", s)
}

var sizeUnits = map[string]float64{
	"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12, "ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30, "ti": 1 << 40,
}

// ParseSize reads a number of bytes, which may have a decimal ("MB", "M") or a binary ("MiB", "Mi") unit.
func ParseSize(s string) (int64, error) {
	lower := strings.TrimSuffix(strings.ToLower(s), "b")
	number := strings.TrimRight(lower, "kmgti")
	if unit, ok := sizeUnits[lower[len(number):]]; ok {
		if n, ok := ParseAmount(number, unit); ok {
			return int64(n), nil
		}
	}
	return 0, fmt.Errorf("%q is not a size such as 512MiB or 10GB", s)
}

// ParseAmount returns number times unit, if that is in the range of an int64 and not negative.
func ParseAmount(number string, unit float64) (float64, bool) {
	n, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	n *= unit
	return n, err == nil && n >= 0 && n < math.MaxInt64
}
