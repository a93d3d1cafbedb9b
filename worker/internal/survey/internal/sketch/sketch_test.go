package sketch

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func numbered(format string, from, to int) string {
	var b strings.Builder
	for i := from; i < to; i++ {
		b.WriteString(strings.ReplaceAll(format, "#", fmt.Sprint(i)))
	}
	return b.String()
}

// random makes n pieces from a seed.
func random(seed uint64, n int, piece func(*rand.Rand) string) string {
	var b strings.Builder
	source := rand.New(rand.NewPCG(seed, 0))
	for range n {
		b.WriteString(piece(source))
	}
	return b.String()
}

func TestMost(t *testing.T) {
	row := func(r *rand.Rand) string {
		return fmt.Sprintf("%d,%d,%d,%d\n", r.IntN(99), r.IntN(99), r.IntN(99), r.IntN(99))
	}
	noise := func(r *rand.Rand) string { return string([]byte{byte(r.IntN(256))}) }
	notes, table, binary := numbered("note # of mine\n", 0, 5000), random(1, 2000, row), random(1, 200_000, noise)
	sorted := strings.Join(slices.Sorted(strings.Lines(table)), "")
	code, json := numbered("x#=oldName(#);\n", 0, 300), numbered(`{"id":#,"name":"user #"},`, 0, 300)
	committed, work := numbered("line #\n", 0, 1000), numbered("work #\n", 0, 300)
	for _, c := range []struct {
		name, safe, before, after string
		want                      bool
	}{
		{"overwritten", "", notes, "x\n", true},
		{"overwritten with as much", "", notes, numbered("other filler text #\n", 0, 5000), true},
		{"cut and padded", "", notes, numbered("note # of mine\n", 0, 2000) + numbered("note # of mine\n", 9000, 13000), true},
		{"cut by a third", "", notes, numbered("note # of mine\n", 0, 3400), false},
		{"equal lines cut", "", strings.Repeat("same\n", 500), "same\n", true},
		{"other numbers", "", table, random(2, 4000, row), true},
		{"sorted", "", table, sorted, false},
		{"sorted and extended", "", table, sorted + "1,2,3,4\n", false},
		{"a new column", "", numbered("#,7,a,b\n", 0, 99), numbered("#,7,5,a,b\n", 0, 99), false},
		{"CRLF and a BOM", "", notes, "\ufeff" + strings.ReplaceAll(notes, "\n", "\r\n"), false},
		{"formatted and edited", "", code, numbered("\tx# = oldName( # )\n", 0, 290), false},
		{"renamed", "", code, strings.ReplaceAll(code, "oldName", "a_better_name"), false},
		{"renamed in short lines", "", committed, strings.ReplaceAll(committed, "line", "row"), false},
		{"pretty-printed", "", json, strings.NewReplacer(",", ",\n  ", ":", ": ").Replace(json) + "more", false},
		{"one long line cut", "", json, json[:len(json)/3], true},
		{"one word", "", "old\n", "new\n", true},
		{"one line", "", "call the bank on Monday\n", "buy some milk on the way\n", true},
		{"one line edited", "", "call the bank on Monday\n", "call the bank on Friday\n", false},
		{"a version", "", "1.0.0\n", "1.0.1\n", false},
		{"no words", "", "{}\n", `{"a": 1}`, false},
		{"only punctuation", "", strings.Repeat("+-<>[].,\n", 99), "x", true},
		{"Chinese edited", "", "明天上午九点在三楼会议室开会\n", "明天上午十点在三楼会议室开会\n", false},
		{"binary replaced", "", binary, random(2, 200_000, noise), true},
		{"binary zeroed", "", binary, binary[:50_000] + strings.Repeat("\x00", 150_000), true},
		{"binary patched", "", binary, binary[:999] + "patch" + binary[999:], false},
		{"uncommitted lines cut", committed, committed + work, committed + "x\n", true},
		{"committed lines cut", committed, committed + work, work, false},
		{"uncommitted lines renamed", committed, committed + work, committed + strings.ReplaceAll(work, "work", "job"), false},
		{"an uncommitted line edited", committed, committed + "mine\n", committed + "yours\n", false},
		{"an uncommitted line goes with the rest", committed, committed + "mine\n", "new\n", true},
	} {
		var safe []byte
		if c.safe != "" {
			safe = []byte(c.safe)
		}
		s, err := Of(strings.NewReader(c.before), safe)
		if err != nil {
			t.Fatal(err)
		}
		if loss, err := s.Loss(strings.NewReader(c.after)); err != nil || loss.Most() != c.want || len(s.Whole.Sample) > sampleSize {
			t.Errorf("%s: %+v from %d phrases, %v", c.name, loss, len(s.Whole.Sample), err)
		}
	}
}

func BenchmarkLoss(b *testing.B) {
	text := numbered("note # of mine, in which there is more\n", 0, 200_000)
	b.SetBytes(int64(len(text)))
	for b.Loop() {
		s, _ := Of(strings.NewReader(text), nil)
		_, _ = s.Loss(strings.NewReader(text[99:]))
	}
}
