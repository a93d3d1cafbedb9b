package secrets

import (
	"bytes"
	"slices"
	"sort"
	"strconv"
	"strings"
	"unicode/utf8"
)

// A dump, as xxd, od and hexdump print one, is rows of an offset, cells and perhaps a column of text. Nothing says
// which notation the cells have, so the rows are read in each that fits, and the bytes searched like any other output.

// notation is one way to read a cell.
type notation struct {
	// base is 0 for od's characters.
	base int
	// width is a cell's length, and size its bytes. In hexadecimal, each row says what they are. In decimal, the width is the most.
	width, size int
	// reversed says that a cell has its last byte first.
	reversed bool
}

var notations = [...]notation{
	{base: 16}, {base: 16, reversed: true}, {base: 0, size: 1}, {base: 2, width: 8, size: 1},
	{base: 8, width: 3, size: 1}, {base: 8, width: 6, size: 2, reversed: true}, {base: 8, width: 11, size: 4, reversed: true},
	{base: 10, width: 3, size: 1}, {base: 10, width: 5, size: 2, reversed: true},
}

const (
	// fewestCells tell a row from other text, if it has no offset and follows no row.
	fewestCells = 4
	// leastOffset is the fewest digits of an offset that has no colon.
	leastOffset = 6
	// longestMargin is the most that comes before the end of a row's first cell.
	longestMargin = 40
)

// reading is what the rows of some output say in one notation.
type reading struct {
	data []byte
	rows []row
	// cells has the digits of each byte of data, if placed is set.
	cells  []span
	placed bool
}

func (r *reading) put(c byte, cell span) {
	if r.data = append(r.data, c); r.placed {
		r.cells = append(r.cells, cell)
	}
}

type row struct {
	// first is its first byte in data, and line where it starts in the output.
	first, line int
	// rest is what follows its cells.
	rest span
}

// readDumps reads b, which holds no control sequence, in each notation. Only with placed do the readings have cells.
// block is where the rows start that b ends with.
func readDumps(b []byte, placed bool) (readings []reading, block int) {
	for start := 0; start < len(b); {
		end := len(b)
		if n := bytes.IndexByte(b[start:], '\n'); n >= 0 {
			end = start + n
		}
		line, isRow := b[:end], false
		at, hasOffset := afterOffset(line, start)
		if expected := hasOffset || block < start; mayBeCells(line, at, expected) {
			if readings == nil {
				readings = slices.Repeat([]reading{{placed: placed}}, len(notations))
			}
			for i := range notations {
				// Most tables of numbers would pass for decimal words.
				if n := &notations[i]; hasOffset || n.base != 10 || n.size == 1 {
					isRow = readings[i].add(*n, line, start, at, expected) || isRow
				}
			}
		}
		if start = min(end+1, len(b)); !isRow {
			block = start
		}
	}
	return readings, block
}

// word returns the next run of bytes that are not blank.
func word(line []byte, at int) span {
	for at < len(line) && line[at] <= ' ' {
		at++
	}
	end := at
	for end < len(line) && line[end] > ' ' {
		end++
	}
	return span{at, end}
}

func (s span) size() int { return s.end - s.start }

func digitOf(c byte) int {
	switch {
	case c-'0' < 10:
		return int(c - '0')
	case (c|0x20)-'a' < 6:
		return int((c|0x20)-'a') + 10
	}
	return 16
}

// afterOffset returns where a row's cells start. Before its offset may be a margin, as diff, grep -n and cat -n add.
func afterOffset(line []byte, start int) (at int, found bool) {
	w := word(line, start)
	for range 2 {
		name, colon := bytes.CutSuffix(line[w.start:w.end], []byte(":"))
		digits := 0
		for digits < len(name) && digitOf(name[len(name)-1-digits]) < 16 {
			digits++
		}
		next := word(line, w.end)
		if colon && digits >= 4 || digits >= leastOffset && next.size() > 0 && next.size() != w.size() {
			return w.end, true
		}
		if w.size() > leastOffset {
			break
		}
		w = next
	}
	return start, false
}

// mayBeCells is the quick look that rules out nearly all lines.
func mayBeCells(line []byte, at int, expected bool) bool {
	for range fewestCells {
		w := word(line, at)
		if w.size() == 0 {
			return false
		}
		if d := digitsOf(line, w); d.size() > 3 && (d.size() > 16 || digitOf(line[d.start])|digitOf(line[d.end-1]) >= 16) {
			return false
		}
		if at = w.end; expected {
			break
		}
	}
	return true
}

// digitsOf leaves out what a list in a programming language puts around a number.
func digitsOf(line []byte, w span) span {
	for w.size() > 1 && (line[w.end-1] == ',' || line[w.end-1] == ']') {
		w.end--
	}
	if w.size() > 1 && line[w.start] == '[' {
		w.start++
	}
	if w.size() > 2 && line[w.start] == '0' && line[w.start+1]|0x20 == 'x' {
		w.start += 2
	}
	return w
}

// add reads a line whose cells start at `at`, and reports whether it is a row. If one is expected, a single cell will do.
func (r *reading) add(n notation, line []byte, start, at int, expected bool) bool {
	first, count := len(r.data), 0
	w := word(line, at)
	if n.base == 16 {
		if n.width = digitsOf(line, w).size(); n.width > 16 || n.reversed && n.width <= 2 {
			return false
		}
	}
	for ; w.size() > 0; w = word(line, at) {
		if n.base != 0 && w.start > at+1 && isColumn(line[w.start:], r.data[first:]) || !r.addCell(n, line, w) {
			break
		}
		if at, count = w.end, count+1; n.base == 16 && digitsOf(line, w).size() < n.width {
			w = word(line, at)
			break // only the last cell may be short
		}
	}
	if count == 0 || count < fewestCells && !expected || n.base == 0 && w.size() > 0 {
		r.data, r.cells = r.data[:first], r.cells[:min(first, len(r.cells))]
		return false
	}
	r.rows = append(r.rows, row{first, start, span{w.start, len(line)}})
	return true
}

func (r *reading) addCell(n notation, line []byte, w span) bool {
	if n.base == 0 {
		text := character(line[w.start:w.end])
		for _, c := range text {
			r.put(c, w)
		}
		return text != nil
	}
	w = digitsOf(line, w)
	if n.base == 16 {
		n.size = w.size() / 2
	}
	if w.size() > n.width || n.base == 16 && w.size()%2 != 0 || n.base < 10 && w.size() != n.width {
		return false
	}
	var value uint64
	for _, c := range line[w.start:w.end] {
		if digitOf(c) >= n.base {
			return false
		}
		value = value*uint64(n.base) + uint64(digitOf(c))
	}
	if value>>(8*n.size) != 0 {
		return false
	}
	for i := range n.size {
		place, cell := n.size-1-i, w // counted from the cell's end
		if n.reversed {
			place = i
		}
		if n.base == 16 {
			cell = span{w.end - 2*place - 2, w.end - 2*place}
		}
		r.put(byte(value>>(8*place)), cell)
	}
	return true
}

// controlNames are what od and hexdump call the bytes that do not print. None is part of a value, so each counts as a gap.
const controlNames = ` nul soh stx etx eot enq ack bel bs ht nl lf vt ff cr so si dle dc1 dc2 dc3 dc4 nak syn etb can em sub esc fs gs rs us sp del ` +
	`\0 \a \b \t \n \v \f \r ** `

// character reads a cell of od -c or od -a. It returns nil for anything else.
func character(cell []byte) []byte {
	switch _, size := utf8.DecodeRune(cell); {
	case size == len(cell):
		return cell
	case len(cell) == 3 && numeric(cell):
		if c, err := strconv.ParseUint(string(cell), 8, 8); err == nil && !printable(byte(c)) {
			return []byte{byte(c)}
		}
	case len(cell) <= 3 && !numeric(cell) && strings.Contains(controlNames, " "+string(cell)+" "):
		return gap
	}
	return nil
}

var gap = []byte{0}

func printable(c byte) bool { return c >= ' ' && c <= '~' }

// column is data as a dump's column of text shows it.
func column(data []byte) []byte {
	text := bytes.Clone(data)
	for i, c := range text {
		if !printable(c) {
			text[i] = '.'
		}
	}
	return text
}

// isColumn keeps a column of digits from being read as more cells.
func isColumn(rest, data []byte) bool {
	rest = bytes.TrimSpace(rest)
	return len(rest) <= len(data) && bytes.Equal(rest, bytes.TrimSpace(column(data)))
}

// rowOf returns the index of the row that has a byte of data.
func (r *reading) rowOf(at int) int {
	return sort.Search(len(r.rows), func(i int) bool { return r.rows[i].first > at }) - 1
}

// places lists where the output b shows a part of data: in cells, and in each row's text.
func (r *reading) places(b []byte, part span) []span {
	found := append([]span{}, r.cells[part.start:part.end]...)
	for i := r.rowOf(part.start); i < len(r.rows) && r.rows[i].first < part.end; i++ {
		row, end := r.rows[i], len(r.data)
		if i+1 < len(r.rows) {
			end = r.rows[i+1].first
		}
		text := column(r.data[row.first:end])
		blanks := len(text) - len(bytes.TrimLeft(text, " "))
		// A text that is cut short, or drawn in some other way, is hidden whole.
		if at := bytes.Index(b[row.rest.start:row.rest.end], bytes.TrimSpace(text)); at >= 0 {
			origin := row.rest.start + at - blanks - row.first
			row.rest = span{max(origin+max(part.start, row.first), row.rest.start), min(origin+min(part.end, end), row.rest.end)}
		}
		if row.rest.size() > 0 {
			found = append(found, row.rest)
		}
	}
	return found
}

// withoutMargins returns b with blanks over what cat -n, grep -n, cat -A and sed -n l put around each line, or nil if it has no such line.
func withoutMargins(b []byte) (bare []byte) {
	blank := func(from, to int) {
		if bare == nil {
			bare = bytes.Clone(b)
		}
		for i := from; i < to; i++ {
			bare[i] = ' '
		}
	}
	for start := 0; start < len(b); {
		number := skipBlanks(b, start)
		if end := run(b, number, digit); end > number && end < len(b) && (b[end] == '\t' || b[end] == ':') {
			blank(number, end+1)
		}
		n := bytes.IndexByte(b[start:], '\n')
		if n < 0 {
			break
		}
		if last := start + len(bytes.TrimRight(b[start:start+n], "\r")) - 1; last >= start && (b[last] == '$' || b[last] == '\\') {
			blank(last, last+1)
		}
		start += n + 1
	}
	return bare
}

// uncoloured returns b without its control sequences, and a function that says where in b a byte of that is.
func uncoloured(b []byte) (plain []byte, place func(int) int) {
	if bytes.IndexByte(b, 0x1b) < 0 {
		return b, func(at int) int { return at }
	}
	plain, places := make([]byte, 0, len(b)), make([]int32, 0, len(b))
	for i, c := range visible(b) {
		plain, places = append(plain, c), append(places, int32(i))
	}
	return plain, func(at int) int { return int(places[at]) }
}
