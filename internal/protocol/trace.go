package protocol

import (
	"strings"

	"github.com/airlock/airlock/internal/text"
)

// HeaderTraceparent is the header of a request that holds the sender's W3C trace context.
const HeaderTraceparent = "traceparent"

var traceparent = text.Pattern(`^([0-9a-f]{2})-([0-9a-f]{32})-([0-9a-f]{16})-[0-9a-f]{2}(-[!-~]{0,200})?$`)

// ParseTraceparent returns the ids in a W3C traceparent, in hex.
func ParseTraceparent(value string) (trace, span string, ok bool) {
	m := traceparent().FindStringSubmatch(value)
	if m == nil || m[1] == "ff" || m[1] == "00" && m[4] != "" || strings.Trim(m[2], "0") == "" || strings.Trim(m[3], "0") == "" {
		return "", "", false
	}
	return m[2], m[3], true
}

// Traceparent returns a request's trace context, or "". One that is not valid is ignored, as the standard says.
func Traceparent(header map[string][]string) string {
	for name, values := range header {
		if strings.EqualFold(name, HeaderTraceparent) && len(values) == 1 {
			if _, _, ok := ParseTraceparent(values[0]); ok {
				return values[0]
			}
		}
	}
	return ""
}
