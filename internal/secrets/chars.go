package secrets

// class is a set of bytes.
type class uint8

const (
	lower class = 1 << iota
	upper
	digit
	dash // - and _
	dot
	base64Sign // + / =
	space

	alnum      = lower | upper | digit
	tokenChar  = alnum | dash
	nameChar   = tokenChar | dot
	base64Char = alnum | base64Sign
)

var classes = func() (table [256]class) {
	for c, members := range map[class]string{
		lower: "abcdefghijklmnopqrstuvwxyz", upper: "ABCDEFGHIJKLMNOPQRSTUVWXYZ", digit: "0123456789",
		dash: "-_", dot: ".", base64Sign: "+/=", space: " \t\r\n",
	} {
		for i := range len(members) {
			table[members[i]] = c
		}
	}
	return table
}()

func is(c byte, set class) bool { return classes[c]&set != 0 }

// run returns the end of the bytes of set that start at `at`.
func run(b []byte, at int, set class) int {
	for at < len(b) && is(b[at], set) {
		at++
	}
	return at
}

func skipBlanks(b []byte, at int) int {
	for at < len(b) && (b[at] == ' ' || b[at] == '\t') {
		at++
	}
	return at
}

func hasPrefix(b []byte, prefix string) bool {
	return len(b) >= len(prefix) && string(b[:len(prefix)]) == prefix
}

func numeric(b []byte) bool { return len(b) > 0 && run(b, 0, digit) == len(b) }

// expands reports whether b starts with a shell variable or substitution.
func expands(b []byte) bool {
	return hasPrefix(b, "`") || len(b) > 1 && b[0] == '$' && (b[1] == '(' || b[1] == '{' || is(b[1], upper|lower))
}
