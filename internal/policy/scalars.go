package policy

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/bmatcuk/doublestar/v4"
	"go.yaml.in/yaml/v3"

	"github.com/airlock/airlock/internal/text"
)

// matching reads a string of some shape that passes every check.
func matching(what, pattern string, checks ...func(string) error) codec[string] {
	shape := text.Pattern(pattern)
	return omitting("", codec[string]{
		schema: schema{"type": "string", "pattern": pattern},
		read: func(v value, into *string) *Error {
			if !v.is("!!str") || !shape().MatchString(v.Value) {
				return v.want(what)
			}
			for _, check := range checks {
				if err := check(v.Value); err != nil {
					return v.fault("%s: %v", quote(v.Value), err)
				}
			}
			*into = v.Value
			return nil
		},
	})
}

func oneOf(words ...string) codec[string] {
	c := anyText
	c.schema = schema{"enum": words}
	c.read = func(v value, into *string) *Error {
		if !v.is("!!str") {
			return v.want("one of " + strings.Join(words, ", "))
		}
		*into = fold(v.Value)
		if !slices.Contains(words, *into) {
			return v.fault("unknown value %s; did you mean %q? The values are %s", quote(v.Value), nearest(*into, words), strings.Join(words, ", "))
		}
		return nil
	}
	return c
}

var (
	anyText = matching("text", `\S`)
	// A name is one token of a NATS subject, and part of file names.
	plainName    = matching("a name of up to 64 letters, digits, - and _", `^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$`)
	absolutePath = matching("a path that starts with / or ~/", `^(~|~?/[^\x00]*)$`, literalPath)
	deniedPath   = matching("a path that starts with / or ~/, or is relative to the workspace", `^(~|(~/|[^~\x00])[^\x00]*)$`, literalPath)
	pathGlob     = matching("a glob such as *.log or ./build", `^[^\x00]+$`, validGlob)
)

func literalPath(path string) error {
	switch {
	case strings.ContainsAny(path, "*?"):
		return errors.New("wildcards do not work here; a directory covers everything below it")
	case strings.HasPrefix(path, "$"):
		return errors.New("variables are not expanded; write ~ for the home directory")
	case slices.Contains(strings.Split(path, "/"), ".."):
		return errors.New("write the path without .., which a link could redirect")
	case len(path) > 4096:
		return errors.New("the path is longer than 4096 bytes")
	}
	return nil
}

func validGlob(glob string) error {
	switch {
	case len(glob) > 512 || strings.Count(glob, "**") > 3 || strings.Count(glob, "{") > 4:
		return errors.New("a glob has at most 512 bytes, three ** and four {groups}; split it")
	case !doublestar.ValidatePattern(glob):
		return errors.New("a bracket or brace is not closed")
	case strings.HasPrefix(glob, "!"):
		return errors.New("globs cannot be negated; protected beats disposable")
	case strings.HasPrefix(glob, "$"):
		return errors.New("variables are not expanded; write ~ for the home directory")
	case slices.Contains(strings.Split(glob, "/"), ".."):
		return errors.New("write the glob without a \"..\" part")
	}
	return nil
}

var booleans = map[string]bool{"true": true, "yes": true, "on": true, "false": false, "no": false, "off": false}

var boolean = codec[bool]{
	schema: schema{"type": "boolean"},
	write:  func(from bool) any { return from },
	read: func(v value, into *bool) *Error {
		on, known := booleans[fold(v.Value)]
		*into = on
		if !known || v.Kind != yaml.ScalarNode || v.Style != 0 {
			return v.want("true or false, without quotes")
		}
		return nil
	},
}

func (v value) number() (float64, bool) {
	if !v.is("!!int") && !v.is("!!float") {
		return 0, false
	}
	n, err := strconv.ParseFloat(strings.ReplaceAll(v.Value, "_", ""), 64)
	return n, err == nil && !math.IsNaN(n) && !math.IsInf(n, 0)
}

func count(most int) codec[int] {
	return codec[int]{
		schema: schema{"type": "integer", "minimum": 1, "maximum": most},
		write:  func(from int) any { return from },
		read: func(v value, into *int) *Error {
			n, ok := v.number()
			if !ok || n != math.Trunc(n) || n < 1 || n > float64(most) {
				return v.want(fmt.Sprintf("a whole number from 1 to %d", most))
			}
			*into = int(n)
			return nil
		},
	}
}

var versionCodec = codec[int]{
	schema: schema{"const": formatVersion},
	write:  func(from int) any { return from },
	read: func(v value, into *int) *Error {
		switch n, _ := v.number(); {
		case n > formatVersion:
			return v.fault("this policy has format %s, and this Airlock reads only format %d; upgrade Airlock", v.Value, formatVersion)
		case n != formatVersion:
			return v.want(fmt.Sprintf("the number %d", formatVersion))
		}
		*into = formatVersion
		return nil
	},
}

// money refuses zero, which could be meant as "nothing" or as "no limit".
var money = omitting(0, codec[float64]{
	schema: schema{"type": "number", "exclusiveMinimum": 0},
	read: func(v value, into *float64) *Error {
		n, ok := v.number()
		if !ok || n <= 0 {
			return v.want("a number above 0 (leave the key out for none)")
		}
		*into = n
		return nil
	},
})

const (
	durationPattern = `^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$`
	sizePattern     = `^([0-9]+(?:\.[0-9]+)?) ?(?:([kKmMgGtT])([iI]?))?[bB]?$`
	ratePattern     = `^([1-9][0-9]{0,8}) ?/ ?(s|sec|second|m|min|minute|h|hour|d|day)$`
	longestDuration = 365 * 24 * time.Hour
	largestSize     = 1 << 50
)

var (
	durationShape = text.Pattern(durationPattern)
	sizeShape     = text.Pattern(sizePattern)
	rateShape     = text.Pattern(ratePattern)
	rateUnits     = map[string]time.Duration{"s": time.Second, "m": time.Minute, "h": time.Hour, "d": 24 * time.Hour}
)

// duration insists on a unit: a bare number could be seconds, milliseconds or cores.
func duration(what string) codec[time.Duration] {
	return codec[time.Duration]{
		schema: schema{"type": "string", "pattern": durationPattern},
		write:  func(from time.Duration) any { return from.String() },
		read: func(v value, into *time.Duration) *Error {
			if !v.is("!!str") || !durationShape().MatchString(v.Value) {
				return v.want(what + ` with a unit, such as "90s", "10m" or "2h"`)
			}
			d, err := text.ParseDuration(v.Value)
			if err != nil || d < time.Millisecond || d > longestDuration {
				return v.want(what + " from 1ms to 8760h")
			}
			*into = d
			return nil
		},
	}
}

func size(least int64) codec[int64] {
	return codec[int64]{
		schema: schema{"type": []string{"string", "number"}, "pattern": sizePattern, "minimum": least, "maximum": int64(largestSize)},
		write:  func(from int64) any { return from },
		read: func(v value, into *int64) *Error {
			n, ok := v.number()
			if v.is("!!str") && sizeShape().MatchString(v.Value) {
				size, err := text.ParseSize(v.Value)
				n, ok = float64(size), err == nil
			}
			if !ok || n < float64(least) || n > largestSize {
				return v.want(fmt.Sprintf(`a size such as "512MiB" or "2GB", from %d bytes to 1024TiB`, least))
			}
			*into = int64(n)
			return nil
		},
	}
}

var rateCodec = codec[Rate]{
	schema: schema{"type": "string", "pattern": ratePattern},
	write:  func(from Rate) any { return from.String() },
	read: func(v value, into *Rate) *Error {
		match := rateShape().FindStringSubmatch(v.Value)
		if match == nil || !v.is("!!str") {
			return v.want(`a rate such as "600/m" (per s, m, h or d)`)
		}
		into.Count, _ = strconv.Atoi(match[1])
		into.Per = rateUnits[match[2][:1]]
		return nil
	},
}
