package secrets

import (
	"os/exec"
	"strings"
	"testing"
)

// Each command shows two files that differ in every byte of their secrets. Once masked, the two must read the same.
func TestDumpsAndWrappedLinesShowNothingOfAValue(t *testing.T) {
	file := func(short, phrase, word string) string {
		return "PORT=3000\r\nDB_PW=" + short + "\r\n1234567890123456789\nPASSPHRASE=\"" + phrase + "\"\nPG_PASSWORD=" + word + "\nMODE=development\n"
	}
	files := [2]string{file("hunter22", "grand pony cave", "test"), file("jackal37", "moist lava dust", "root")}
	for _, command := range []string{
		"xxd", "xxd -u -g1 -c8", "xxd -g4 -c32", "xxd -e", "xxd -b", "xxd -p", "xxd -i", "xxd | cat -n", "xxd | sed 's/^/< /'", "xxd | sed -n 2p",
		"xxd | grep --color=always -e 3d -e ''", "xxd | sed 's/$/\\r/'",
		"od", "od -c", "od -a", "od -b", "od -x", "od -d", "od -An -c", "od -An -tx1", "od -An -tx4", "od -Ax -tx1z", "od -tx2z", "od -tx1c", "od -bc",
		"od -c | grep -n ''", "od -An -tu1 | tr -s ' ' | sed 's/[0-9][0-9]*/000&/g; s/0*\\([0-9]\\{3\\}\\)/\\1/g'", "iconv -t utf-16le | xxd",
		"fold -w 1", "fold -w 8", "fold -w 5 | cat -n", "fold -w 8 | cat -E", "fold -w 8 | grep -n ''", "fold -w 7 | sed 's/^/  /'",
	} {
		var masked [2]string
		for i, content := range files {
			cmd := exec.Command("sh", "-c", command)
			cmd.Stdin = strings.NewReader(content)
			out, err := cmd.Output()
			if err != nil {
				t.Fatalf("%s: %v", command, err)
			}
			m := NewMasker(Values(".env", []byte(content)))
			masked[i] = m.Text(string(out))
			for cut := 0; cut < len(out) && i == 0 && strings.Contains("xxd od", command[:2]); cut += 3 {
				var s Stream
				got := string(s.Next(m, out[:cut:cut])) + string(s.Next(m, out[cut:])) + string(s.Flush(m))
				if shown := strings.Count(masked[i], "*") - strings.Count(got, "*"); shown > 0 && !strings.Contains(command, "-p") {
					t.Errorf("%s, cut at %d, shows %d more bytes:\n%s", command, cut, shown, got)
					break
				}
			}
			if share := 100 * strings.Count(masked[i], "*") / len(out); share == 0 || share > 45 {
				t.Errorf("%s: %d%% is masked:\n%s", command, share, masked[i])
			}
		}
		if masked[0] != masked[1] && !strings.Contains(command, "color") || strings.Count(masked[0], "*") != strings.Count(masked[1], "*") {
			t.Errorf("%s:\n%s\n%s", command, masked[0], masked[1])
		}
	}
}

func TestADumpKeepsAllButTheValue(t *testing.T) {
	const dump = "00000000  50 57 3d 68 75 6e 74 65  72 32 32 0d 0a 41 3d 31  |PW=hunter22..A=1|\n00000010  0a                                                |.|\n00000011\n"
	want := strings.NewReplacer("68 75 6e 74 65  72 32 32", strings.Repeat("*", 24), "hunter22", "********").Replace(dump)
	m := NewMasker([]Value{{Text: "hunter22"}})
	if got := m.Text(dump); got != want {
		t.Errorf("%s", got)
	}
	if got := m.Text("[80, 87, 61, 104, 117, 110, 116, 101, 114, 50, 50, 10]"); got != "[80, 87, 61, ***, ***, ***, ***, ***, ***, **, **, 10]" {
		t.Errorf("%s", got)
	}
}

func TestAColumnOfDigitsIsNoWrappedPassword(t *testing.T) {
	m := NewMasker(Values(".env", []byte("DB_PW=12345678\n")))
	const column = "1\n2\n3\n4\n5\n6\n7\n8\n9\n"
	for shown, want := range map[string]string{column: column, "1\n234567\n8\n": "*\n******\n*\n"} {
		if got := m.Text(shown); got != want {
			t.Errorf("%q is shown as %q", shown, got)
		}
	}
}

func FuzzAStreamKeepsItsLength(f *testing.F) {
	f.Add("00000000: 2020 6875 6e74 6572 3232    hunter22\n\x1b[", 9)
	f.Add("0000000   h   u   n   t   e   r   2   2\n1:hunt\\\ner22$\n0x, ] [", 30)
	m := NewMasker([]Value{{Text: "hunter22"}, {Text: "test", After: "PW="}})
	f.Fuzz(func(t *testing.T, text string, cut int) {
		var s Stream
		cut = min(max(cut, 0), len(text))
		if n := len(s.Next(m, []byte(text[:cut]))) + len(s.Pause(m)) + len(s.Next(m, []byte(text[cut:]))) + len(s.Flush(m)); n != len(text) {
			t.Errorf("%d bytes of %d", n, len(text))
		}
	})
}
